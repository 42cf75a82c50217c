"""What the leaderboard reads of result.json. Anything of another shape is a damaged record."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from mmext.engine.work_dir import SCHEMA

Scalar = str | bool | int | float | None
Settings = dict[str, Scalar | tuple[Scalar, ...]]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Finite = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]
Percent = Annotated[float, msgspec.Meta(ge=0, le=100.000001)]

# The score that ranks a run, and those that are shown with it.
SHOWN = {
    "mIoU": ("mIoU", "mAcc"),
    "box_AP": ("box_AP", "box_AP50", "mask_AP", "mask_AP50"),
    "mask_AP": ("mask_AP", "mask_AP50"),
    "voc_AP": ("voc_AP", "voc_AP50", "voc_AP75"),
    "voc_AP50": ("voc_AP50",),
}


class Unusable(Exception):
    """Says why a run is left out."""


class File(Struct):
    source: str = ""
    path: str = ""
    sha256: str | None = None


class Arithmetic(Struct):
    input_size: tuple[int, int]
    total: Amount | None = None


class Cost(Struct):
    parameters: Amount | None = None
    multiply_accumulates: Arithmetic | None = None
    images_per_second: Amount | None = None
    hardware: str | None = None


class Line(Struct):
    steps: list[int]
    values: list[Finite]

    def __post_init__(self) -> None:
        if len(self.steps) != len(self.values):
            raise ValueError("Expected as many steps as values")


class Counts(Struct):
    """The fields of `protocol` that are computed with. All of its fields are compared."""

    global_batch: Count | None
    bn_batch: Count | None = None
    steps: Count | None = None
    train_size: Count | None = None
    eval_size: Count | None = None


class Record(Struct):
    backbone: str
    head: str
    dataset: str
    seed: int | None
    protocol: dict[str, Any]
    pretrained: File | None
    metrics: dict[str, float | None]
    backbone_code: str | None = None
    generated_data: bool = False
    created: str = ""
    pretraining_data: str | None = None
    input: dict[str, Any] | None = None
    per_class: dict[str, dict[str, Percent | None]] = {}
    cost: Cost = msgspec.field(default_factory=Cost)
    precision: str | None = None
    recipe: Settings | None = None
    hooks: Settings = {}
    test_recipe: Settings = {}
    curve: dict[str, Line] = {}
    checkpoint: File | None = None
    path: str = ""  # where it was read

    @property
    def metric(self) -> str:
        return next(name for name in SHOWN if self.metrics.get(name) is not None)

    @property
    def class_scores(self) -> dict[str, float | None]:
        return self.per_class.get(self.metric.replace("mIoU", "IoU"), {})

    @property
    def training_is_known(self) -> bool:
        return self.protocol["global_batch"] is not None


def read_record(path: Path) -> Record:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise Unusable(f"it cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise Unusable(f"it is damaged: {error}") from error
    schema = content.get("schema") if isinstance(content, dict) else None
    if not isinstance(schema, int):
        raise Unusable("it is damaged, or is no record of mmext's: it has no `schema`")
    if schema > SCHEMA:
        raise Unusable("a newer mmext wrote it. Upgrade mmext to read it")
    return checked(content, path)


def checked(content: dict[str, Any], path: Path) -> Record:
    try:
        record = msgspec.convert(content | {"path": str(path)}, Record)
        msgspec.convert(record.protocol, Counts)
    except msgspec.ValidationError as error:
        raise Unusable(f"it is damaged: {error}") from error
    scores = (in_percent(name, value) for name, value in record.metrics.items() if value is not None)
    record.metrics = {name: value for name, value in scores if abs(value) < 1e30}  # which drops NaN too
    if not record.metrics.keys() & SHOWN.keys():
        raise Unusable(f"it has none of the scores {', '.join(SHOWN)}")
    for name in SHOWN[record.metric]:
        if not 0 <= (value := record.metrics.get(name) or 0) <= 100.000001:
            raise Unusable(f"it is damaged: {name} is {value}, which is no percentage")
    return record


def in_percent(name: str, value: float) -> tuple[str, float]:
    """Give the fractions of mmdet's evaluators our names and scale; leave other scores as they are."""
    if "/" not in name:
        return name, value
    if coco := re.fullmatch(r"coco/(bbox|segm)_mAP(?:_(50|75))?", name):
        return f"{'box' if coco[1] == 'bbox' else 'mask'}_AP{coco[2] or ''}", 100 * value
    if voc := re.fullmatch(r"pascal_voc/AP(50|75)", name):
        return f"voc_AP{voc[1]}", 100 * value
    return name, value


def dotted(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield the settings in nested JSON under dotted keys, as a record's `recipe` has them."""
    if isinstance(value, list | tuple):
        nested = any(isinstance(item, dict | list | tuple) for item in value)
        value = dict(enumerate(value)) if nested else tuple(value)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from dotted(item, f"{name}.{key}" if name else key)
    elif value is not None:
        yield name, value
