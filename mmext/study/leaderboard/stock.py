"""Make a record from the dumped config and logs that mmseg's and mmdet's own tools leave."""

import ast
import json
import math
import re
from pathlib import Path
from typing import Any

from mmext.study.leaderboard.record import Record, Unusable, checked, dotted, in_percent

_DATASETS = {"ADE20KDataset": "ADE20K", "CityscapesDataset": "Cityscapes", "CocoDataset": "COCO", "VOCDataset": "VOC"}
_HEADS = {"UPerHead": "upernet", "FasterRCNN": "faster_rcnn", "MaskRCNN": "mask_rcnn", "FCOS": "fcos"}
_TRAINING = ("model", "optim_wrapper", "param_scheduler", "train_cfg", "auto_scale_lr")
_INCIDENTAL = {"init_cfg", "pretrained", "with_cp", "val_interval", "val_begin", "outfile_prefix", "output_dir"}
_NOT_SCORES = {"step", "iter", "epoch", "time", "data_time", "memory"}
_LOSS_POINTS = 100


def import_run(session: Path) -> Record:
    """`session` is a folder such as work_dirs/run/20240131_120000. No file in it is executed."""
    try:
        return checked(_content(session), session)
    except OSError as error:
        raise Unusable(f"{error.filename} cannot be read: {error.strerror}") from error
    except (ValueError, SyntaxError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise Unusable(f"its config or log is not as mmengine writes them ({error!r})") from error


def _content(session: Path) -> dict[str, Any]:
    cfg = _config(session)
    stage = "test" if _test_scores(session).exists() else "val"
    model = cfg["model"].get("module", cfg["model"])  # inside a test-time augmentation
    dataset, backbone = _innermost(cfg[f"{stage}_dataloader"]["dataset"]), model["backbone"]
    head = model.get("decode_head", model)
    head = _name(head[-1] if isinstance(head, list) else head)
    test = {"dataset": cfg[f"{stage}_dataloader"]["dataset"], "evaluator": cfg[f"{stage}_evaluator"]}
    content = {
        "created": session.name,
        "backbone": "-".join(map(str, [_name(backbone), *_variant(backbone)])),
        "head": _HEADS.get(head, head),
        "dataset": _DATASETS.get(_name(dataset), dataset.get("name", _name(dataset))),
        "generated_data": dataset.get("generated", False),
        "protocol": {
            "imported": True,
            "global_batch": None,
            "input_size": model.get("data_preprocessor", {}).get("size"),
            "test_mode": (model.get("test_cfg") or {}).get("mode", "whole") + "+tta" * (model is not cfg["model"]),
            "test_settings": model.get("test_cfg"),
        },
        "test_recipe": _settings({"test": test, "model": model}),
    }
    if stage == "test":
        return content | {
            "seed": None,
            "pretrained": {"source": "unknown"},
            "checkpoint": {"path": cfg.get("load_from") or str(session)},
            "metrics": _scores(json.loads(_test_scores(session).read_bytes())),
        }
    parts = _parts(session, cfg)
    began = _config(parts[0])  # a resumed session logs a new seed, and names its checkpoint in load_from
    loader, schedule, wrapper = cfg["train_dataloader"], cfg["train_cfg"], cfg["optim_wrapper"]
    last = schedule.get("max_iters") or schedule["max_epochs"]
    if not (final := [line for line in _lines(session) if "loss" not in line and line["step"] == last]):
        raise Unusable("it has no validation at the end of its schedule")
    at_once = loader["batch_size"] * _logged(session, "GPU number")
    synchronised = "SyncBN" in content["test_recipe"].values() or cfg.get("sync_bn")
    content["protocol"] |= {
        "global_batch": at_once * wrapper.get("accumulative_counts", 1),
        "bn_batch": at_once if synchronised else loader["batch_size"],
        "steps": schedule.get("max_iters") and last // wrapper.get("accumulative_counts", 1),
    }
    start = backbone.get("init_cfg")
    start = start.get("checkpoint") if isinstance(start, dict) else None
    source = (not began.get("resume") and began.get("load_from")) or start or model.get("pretrained")
    data = {key: loader.get(key) for key in ("dataset", "sampler", "batch_sampler")}
    return content | {
        "seed": _logged(parts[0], "seed"),
        "pretrained": {"source": source} if source else None,
        "metrics": _scores(final[-1]),
        "precision": wrapper.get("dtype") or ("float16" if "Amp" in wrapper.get("type", "") else "float32"),
        "recipe": _settings({key: cfg.get(key) for key in _TRAINING} | {"train_dataloader": data}),
        "hooks": _settings({"custom_hooks": cfg.get("custom_hooks")}),
        "curve": _curve([line for part in parts for line in _lines(part)], by_epoch=not schedule.get("max_iters")),
    }


def _config(session: Path) -> dict[str, Any]:
    tree = ast.parse((session / "vis_data" / "config.py").read_bytes())
    return {ast.unparse(line.targets[0]): _literal(line.value) for line in tree.body if isinstance(line, ast.Assign)}


def _literal(node: ast.expr) -> Any:
    """Read data, with dict(...) calls. Any other expression stays its own text."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
        positional = _literal(node.args[0]) if node.args else {}  # for keys that are no identifiers
        return positional | {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.Dict):
        return {str(_literal(key)): _literal(value) for key, value in zip(node.keys, node.values, strict=True) if key}
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_literal, node.elts))
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)


def _test_scores(session: Path) -> Path:
    return session / f"{session.name}.json"  # tools/train.py writes its lines elsewhere


def _parts(session: Path, cfg: dict[str, Any]) -> list[Path]:
    """Return the sessions that this one resumes, oldest first, and then itself."""
    others = (folder.parent for folder in session.parent.glob("*/vis_data"))
    earlier = max((one for one in others if one.name < session.name and not _test_scores(one).exists()), default=None)
    return [*_parts(earlier, _config(earlier)), session] if cfg.get("resume") and earlier else [session]


def _logged(session: Path, name: str) -> int:
    log = session / f"{session.name}.log"
    header = log.read_text(errors="replace").partition("Config:")[0]
    if not (found := re.search(rf"^\s+{name}: (\d+)$", header, re.MULTILINE)):
        raise Unusable(f"its {name} is not in {log.name}")
    return int(found[1])


def _lines(session: Path) -> list[dict[str, Any]]:
    path = session / "vis_data" / "scalars.json"
    # The part after the last line end is empty, or was cut off by a kill.
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def _curve(lines: list[dict[str, Any]], by_epoch: bool) -> dict[str, dict[str, list[float]]]:
    points: dict[str, dict[int, float]] = {}
    step = 0
    for line in lines:
        step = line["step"] if "loss" in line or not by_epoch else step  # such a validation counts in epochs
        for name, value in ({"loss": line["loss"]} if "loss" in line else _scores(line)).items():
            if math.isfinite(value):
                points.setdefault(name, {})[step] = value
    curve: dict[str, dict[str, list[float]]] = {}
    for name, values in points.items():
        steps = sorted(values, reverse=True)[:: math.ceil(len(values) / _LOSS_POINTS)][::-1]
        curve[name] = {"steps": [*steps], "values": [values[step] for step in steps]}
    return curve


def _scores(line: dict[str, Any]) -> dict[str, float]:
    numbers = {name: value for name, value in line.items() if isinstance(value, int | float)}
    return dict(in_percent(name, value) for name, value in numbers.items() if name not in _NOT_SCORES)


def _settings(parts: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in dotted(parts, "") if _INCIDENTAL.isdisjoint(key.split("."))}


def _innermost(dataset: dict[str, Any]) -> dict[str, Any]:
    inner = dataset.get("dataset") or dataset.get("datasets", [None])[0]
    return _innermost(inner) if inner else dataset


def _name(part: dict[str, Any]) -> str:
    return part["type"].rpartition(".")[2]


def _variant(backbone: dict[str, Any]) -> list[Any]:
    return [backbone[key] for key in ("depth", "arch", "model_name") if isinstance(backbone.get(key), str | int)]
