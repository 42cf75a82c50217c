"""The verbs and their flags."""

import argparse
from typing import Any

import mmext
from mmext.cli import verbs
from mmext.engine.submission import Resources


class _Overrides(argparse.Action):
    """mmengine's KEY=VALUE syntax. Its own action would import torch just to print --help."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        from mmengine.config import DictAction

        for value in values:
            if "=" not in value:
                parser.error(f"--cfg-options takes KEY=VALUE, not {value!r}")
        DictAction(self.option_strings, self.dest)(parser, namespace, values, option_string)


def _at_least(least: int) -> Any:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {text}")
        return int(text)

    return whole_number


def _add_config(verb: argparse.ArgumentParser, needs_data_root: str = "") -> None:
    verb.add_argument("config", help="a config file, or the name of a shipped one")
    verb.add_argument(
        "--data-root",
        metavar="DIR",
        required=bool(needs_data_root),
        help=needs_data_root or "the data set's own folder",
    )
    verb.add_argument(
        "--cfg-options",
        nargs="+",
        action=_Overrides,
        default={},
        metavar="KEY=VALUE",
        help="override settings",
    )


def _add_backbone_and_seed(verb: argparse.ArgumentParser) -> None:
    verb.add_argument("--backbone", metavar="NAME", help="a shipped backbone, timm/<model>, or your own file")
    verb.add_argument("--seed", type=_at_least(0), metavar="N", help="default: 0")


def _add_json(verb: argparse.ArgumentParser) -> None:
    verb.add_argument("--json", action="store_true", help="print the unrounded scores as the last line")


def _add_run(verb: argparse.ArgumentParser) -> None:
    _add_config(verb)
    verb.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/<config>")
    _add_backbone_and_seed(verb)
    verb.add_argument("--amp", action="store_true", help="bfloat16, or float16 on a GPU without it")
    verb.add_argument("--deterministic", action="store_true", help="use repeatable kernels only")
    verb.add_argument("--launcher", choices=("none", "pytorch", "slurm"), default="none")
    verb.add_argument("--local-rank", "--local_rank", help=argparse.SUPPRESS)  # from torch.distributed.launch


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mmext", description="Benchmark vision backbones on dense prediction.")
    parser.add_argument("--version", action="version", version=mmext.__version__)
    subparsers = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def add(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        verb = subparsers.add_parser(name, help=summary, description=summary)
        verb.set_defaults(run=run)
        return verb

    demo = add("demo", verbs.demo, "train and score narrow models on generated data, offline")
    demo.add_argument("--work-dir", metavar="DIR", default="work_dirs/demo")

    train = add("train", verbs.train, "train, evaluate at the end, and write result.json")
    _add_run(train)
    train.add_argument("--pretrained", metavar="SOURCE", help="a file, a URL, a Hugging Face id, or none")
    train.add_argument("--iters", type=_at_least(1), metavar="N", help="optimiser steps; the schedule shrinks")
    train.add_argument("--batch-size", type=_at_least(1), metavar="N", help="the global batch")
    train.add_argument(
        "--micro-batch",
        type=_at_least(1),
        metavar="N",
        help="images a process takes at once; batch norm sees fewer",
    )
    train.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="FILE",
        help="continue from the newest checkpoint",
    )

    test = add("test", verbs.test, "evaluate a checkpoint; write result.json and the predictions")
    _add_run(test)
    test.add_argument("checkpoint")
    test.add_argument("--tta", action="store_true", help="test at six scales, each also flipped")
    test.add_argument("--show-dir", metavar="DIR", help="save the predictions drawn over their images")

    score = add("score", verbs.score, "score saved predictions against the labels")
    _add_config(score)
    score.add_argument("predictions", help="a COCO results file, or a folder of VOC devkit files or of PNGs")
    _add_json(score)

    submit = add("submit", verbs.submit, "queue a training job on Slurm that requeues itself until it is done")
    submit.add_argument("--partition")
    submit.add_argument("--job-name", default=Resources.job_name)
    for name, least, meaning in (
        ("gpus", 1, "processes"),
        ("gpus_per_node", 0, "0 for CPU nodes"),
        ("cpus_per_task", 1, "cores for each process"),
        ("warning_seconds", 1, "how long before the time limit to save and requeue"),
    ):
        flag, default = f"--{name.replace('_', '-')}", getattr(Resources, name)
        submit.add_argument(flag, type=_at_least(least), default=default, metavar="N", help=f"{meaning} ({default})")
    submit.add_argument("--time", help="the limit of each turn, as sbatch takes it")
    submit.add_argument("--log-dir", metavar="DIR", default=Resources.log_dir)
    submit.add_argument("--sbatch-arg", action="append", default=[], help="as in --sbatch-arg=--mem=200G")
    submit.add_argument("train_arguments", nargs=argparse.REMAINDER, metavar="CONFIG ...", help="as for train")
    submit.set_defaults(train_parser=train)

    probe = add("probe", verbs.probe, "score a backbone's frozen features by kNN and a linear probe")
    _add_config(probe, needs_data_root="a folder with train/<class>/ and val/<class>/")
    probe.add_argument("checkpoint", help="any weights that --pretrained takes; none for an untrained encoder")
    _add_backbone_and_seed(probe)
    _add_json(probe)

    views = add("views", verbs.views, "draw the views that pretraining makes of an image")
    _add_config(views)
    views.add_argument("image")
    views.add_argument("--out", metavar="FILE", default="views.png")
    views.add_argument("--draws", type=_at_least(1), metavar="N", default=6)
    _add_backbone_and_seed(views)

    add("list", verbs.list_shipped, "show the shipped configs and backbones")
    return parser
