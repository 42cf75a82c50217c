"""The verbs that look at one model: profile, erf, predict and export."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

from mmext.cli.options import AddVerb, add_config, at_least, picked
from mmext.engine.flags import Flags
from mmext.errors import UserError, some

_LEAST_SIDE = 32  # the coarsest map's stride
# The key in a profile, the row's title, and the unit's size.
_COSTS = (
    ("parameters", "Parameters (M)", 1e6),
    ("multiply_accumulates", "Multiply-accumulates (G)", 1e9),
    ("latency_seconds", "Latency (ms)", 1e-3),
    ("peak_memory_bytes", "Peak memory (MiB)", 2**20),
)


def add_verbs(add: AddVerb) -> None:
    verb = add("profile", profile, "count parameters and multiply-accumulates; measure latency and peak memory")
    _add_model(verb)
    verb.add_argument("--size", type=_size, metavar="WxH", help="default: the size at which papers count")
    verb.add_argument("--runs", type=at_least(0), metavar="N", help="timed runs; 0 only counts (GPU: 30, CPU: 3)")
    _add_amp(verb)
    verb.add_argument("--json", action="store_true", help="print the unrounded figures as the last line")

    verb = add("erf", erf, "draw backbones' effective receptive fields side by side")
    verb.add_argument("backbones", nargs="+", metavar="BACKBONE", help="NAME, NAME=WEIGHTS, or a checkpoint of mmext's")
    verb.add_argument("--images", nargs="+", required=True, metavar="PATH", help="image files and folders")
    verb.add_argument("--count", type=at_least(1), default=50, metavar="N", help="use the first N images (50)")
    verb.add_argument("--size", type=at_least(_LEAST_SIDE), default=1024, metavar="N", help="their side (1024)")
    verb.add_argument("--out", type=Path, default="erf.png", metavar="FILE", help="a .png, .pdf or .svg (erf.png)")
    verb.add_argument("--json", action="store_true", help="print the unrounded shares as the last line")

    verb = add("predict", predict, "write label files and overlays for any images")
    _add_model(verb)
    verb.add_argument("checkpoint")
    verb.add_argument("images", nargs="+", help="image files and folders")
    verb.add_argument("--out", type=Path, default="work_dirs/predict", metavar="DIR", help="default: %(default)s")
    verb.add_argument("--least-score", type=_score, default=0.3, metavar="P", help="of the detections drawn (0.3)")
    verb.add_argument("--tta", action="store_true", help="segment at six scales, each also flipped")
    _add_amp(verb)

    verb = add("export", export, "write merged inference weights, or an ONNX graph checked in onnxruntime")
    _add_model(verb)
    verb.add_argument("checkpoint", nargs="?", help="default: the config's pretrained backbone alone")
    verb.add_argument("--out", type=Path, required=True, metavar="FILE", help="a .pth or an .onnx file")
    verb.add_argument("--backbone-only", action="store_true", help="leave out the checkpoint's heads")
    verb.add_argument("--pretrained", metavar="SOURCE", help="a backbone's weights, in place of a checkpoint")
    verb.add_argument("--size", type=_size, metavar="WxH", help="fix the ONNX input's size; default: free")


def _add_model(verb: argparse.ArgumentParser) -> None:
    add_config(verb)
    verb.add_argument("--backbone", metavar="NAME", help="a shipped backbone, timm/<model>, or your own file")


def _add_amp(verb: argparse.ArgumentParser) -> None:
    verb.add_argument("--amp", action="store_true", help="bfloat16, or float16 on a GPU without it")


def _size(text: str) -> list[int]:
    match = re.fullmatch(r"(\d+)x(\d+)", text.lower())
    if not match or min(map(int, match.groups())) < _LEAST_SIDE:
        raise argparse.ArgumentTypeError(f"must be a width and height of at least {_LEAST_SIDE}, as in 2048x512")
    return [int(side) for side in match.groups()]


def _score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, as in 0.3, not {text}")
    return float(text)


def _figure(value: float) -> str:
    return f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def _print_table(rows: list[list[str]]) -> None:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for title, *cells in rows:
        print(title.ljust(first), *map(str.rjust, cells, widths), sep="   ")


def profile(args: argparse.Namespace) -> None:
    from mmext.study import profiling

    report: Any = profiling.profile(picked(Flags, args), args.size, args.runs)
    if args.json:
        print(json.dumps(report))
        return
    print(f"{report['backbone']} + {report['head']}, one image of {'x'.join(map(str, report['input_size']))}")
    costs = [
        [title, *("n/a" if value is None else _figure(value / unit) for value in report[key].values())]
        for key, title, unit in _COSTS
        if key in report
    ]
    _print_table([["", "Backbone", "Head", "Total"], *costs])
    if "proposals" in report:
        print(f"Counted with {report['proposals']} proposals and {report['masks']} masks.")
    if machine := report.get("environment"):
        found = f", {report['detections']} detections" if "detections" in report else ""
        print(
            f"Measured on {machine['device']} with {machine['threads']} thread(s), in {report['precision']}: "
            f"the median of {report['runs']} run(s), with random weights{found}."
        )


def erf(args: argparse.Namespace) -> None:
    from mmext.study.receptive_field import PERCENTAGES, compare_fields

    fields = compare_fields(args.backbones, args.images, args.size, args.count, args.out)
    print(f"Share of the image that holds each part of the contribution, over {fields[0].images} images")
    rows = [[name, *(f"{v:.1f}%" for v in f.shares().values())] for name, f in zip(args.backbones, fields, strict=True)]
    _print_table([["", *(f"{percentage}%" for percentage in PERCENTAGES)], *rows])
    print(f"Picture: {args.out}")
    if args.json:
        print(json.dumps([{"backbone": f.backbone, "weights": f.weights, "shares": f.shares()} for f in fields]))


def predict(args: argparse.Namespace) -> None:
    from mmext.study import prediction

    done = prediction.predict(picked(Flags, args), args.checkpoint, args.images, args.out, args.least_score)
    if done.count:
        print(f"Images: {done.count}\nLabels: {done.labels}\nClasses: {done.classes}\nOverlays: {done.overlays}")
    if done.turned:
        print(
            f"{some(done.turned)}: viewers turn these by their EXIF tag, but they were labelled as stored, as "
            "`test` does. To have them labelled upright, apply the rotation to the files.",
            file=sys.stderr,
        )
    if done.unreadable:
        raise UserError("\n  ".join(["These images have no predictions:", *done.unreadable]))


def export(args: argparse.Namespace) -> None:
    from mmext.study import exporting

    notes = exporting.export(picked(Flags, args), args.checkpoint, args.out, args.backbone_only, args.size)
    print(*notes, f"File: {args.out}", sep="\n")
