"""What `mmext check` shows besides the problems: the setup, the classes' frequencies and a sheet of labels."""

import math
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData, PixelData
from mmseg.structures import SegDataSample
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from mmext.backbones import Backbone
from mmext.data.base import Split
from mmext.data.coco_values import encoded
from mmext.data.segmentation import MaskFolders
from mmext.data.survey import UNLABELLED, Survey, evenly_spread, loaded
from mmext.engine.config import schedule_of
from mmext.engine.hooks.overlays import overlay
from mmext.engine.machine import environment
from mmext.errors import some
from mmext.files import replacing
from mmext.ops.depthwise import choose_method

Surveys = Sequence[tuple[Split, Survey]]
SHEET = "overlays.jpg"
_UNLABELLED_ROW = "(unlabelled)"
_COLUMNS, _TILES_A_SPLIT = 4, 8
_TILE, _CAPTION_HEIGHT = (480, 360), 18


def environment_lines() -> Iterator[str]:
    facts = environment()
    device, threads = facts.pop("device"), facts.pop("threads")
    del facts["processes"]
    yield f"Environment: {device}, {threads} thread(s); " + ", ".join(f"{k} {v}" for k, v in facts.items())


def config_lines(cfg: Any, processes: int) -> Iterator[str]:
    schedule = schedule_of(cfg)
    length = f"{schedule['steps']:,} steps" if schedule["steps"] else f"{schedule['epochs']} epochs"
    yield (
        f"Config: {cfg.get('backbone')} + {cfg.get('head')}, {length} at a global batch of "
        f"{schedule['global_batch']} on {processes} process(es)"
    )


def operator_lines(model: torch.nn.Module) -> Iterator[str]:
    from mmcv import _ext

    compiled = str(vars(_ext).get("__file__")).endswith((".so", ".pyd"))
    yield f"Operators: mmcv's are {'compiled' if compiled else 'supplied by mmext (NMS, RoIAlign and focal loss)'}"
    layers = [part for part in model.modules() if isinstance(part, torch.nn.Conv2d) and hasattr(part, "method")]
    methods = {}
    for layer in layers:
        maps = torch.empty(2, layer.in_channels, 128, 128)
        method = choose_method(maps, layer.weight) if layer.method == "auto" else layer.method
        methods[layer.kernel_size] = "{}x{} {}".format(*layer.kernel_size, method)
    if methods:
        triton = "with" if find_spec("triton") else "without"
        yield (
            f"  Depthwise kernels on a CPU: {', '.join(methods[size] for size in sorted(methods))}. "
            f"A GPU tries the methods at its first step, {triton} Triton's."
        )


def weight_lines(parts: Sequence[Backbone]) -> Iterator[str]:
    if not parts:
        yield "Weights: not checked, since the backbone is not an mmext Backbone and loads its own"
    for part in parts:
        name, tensors = type(part).__name__, len(part.state_dict())
        if loaded_from := part.pretrained:
            count = loaded_from["tensors_loaded"]
            rest = "; the rest are output norms or counters, which start fresh" if count < tensors else ""
            yield f"Weights: {count} of {name}'s {tensors} tensors come from {loaded_from['source']}{rest}"
        else:
            yield f"Weights: none; {name} trains from scratch"


def split_lines(split: Split, found: Survey) -> Iterator[str]:
    yield f"Data: {split.name} {split.split}, {len(found.sound):,} images read"
    for reason, count in split.dropped.items():
        yield f"  Dropped: {count:,} {reason}"
    if turned := [split.get_data_info(index)["img_path"] for index in found.turned]:
        yield (
            f"  Note: {len(turned)} have an EXIF orientation, which is ignored: {some(turned)}. "
            "See in the overlays that their labels fit."
        )


def frequency_lines(surveys: Surveys) -> Iterator[str]:
    """A row for each class that occurs, and a column for each split."""
    surveys = [(split, found) for split, found in surveys if found.amounts]
    if not surveys:
        return
    pixels = isinstance(surveys[0][0], MaskFolders)
    columns = [_frequencies(split, found, pixels) for split, found in surveys]
    classes = list(dict.fromkeys(name for split, _ in surveys for name in split.classes))
    kinds = ("pixels" if pixels else "objects", "images")
    rows = [["Class", *(f"{split.split} {kind}" for split, _ in surveys for kind in kinds)]]
    for name in [*classes, _UNLABELLED_ROW]:
        if any(name in column for column in columns):
            rows.append([name, *(cell for column in columns for cell in column.get(name, ("-", "-")))])
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    yield ""
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
    for (split, _), column in zip(surveys, columns, strict=True):
        if absent := [name for name in split.classes if name not in column]:
            yield f"Note: {split.split} lacks {len(absent)} of the {len(split.classes)} classes: {some(absent, 6)}"


def _frequencies(split: Split, found: Survey, as_shares: bool) -> dict[str, tuple[str, str]]:
    names, total = {**dict(enumerate(split.classes)), UNLABELLED: _UNLABELLED_ROW}, found.amounts.total()
    return {
        names[label]: (f"{amount / total:.3%}" if as_shares else f"{amount:,}", f"{found.images[label]:,}")
        for label, amount in found.amounts.items()
    }


def save_sheet(surveys: Surveys, folder: Path) -> list[str]:
    """Draw the labels of a few images of each split, and return what to say of it."""
    picked = []
    for split, found in surveys:
        indices = found.turned[:2] + [found.sound[i] for i in evenly_spread(len(found.sound), _TILES_A_SPLIT)]
        picked += [(split, index) for index in list(dict.fromkeys(indices))[:_TILES_A_SPLIT]]
    if not picked:
        return []
    width, height = _TILE[0], _TILE[1] + _CAPTION_HEIGHT
    sheet = Image.new("RGB", (width * min(_COLUMNS, len(picked)), height * math.ceil(len(picked) / _COLUMNS)), "white")
    for place, (split, index) in enumerate(picked):
        sample = loaded(split, index)
        tile, left, top = _labelled(sample, split), place % _COLUMNS * width, place // _COLUMNS * height
        tile.thumbnail((_TILE[0] - 4, _TILE[1]))
        sheet.paste(tile, (left, top + _CAPTION_HEIGHT))
        caption = f"{split.split}: {Path(sample['img_path']).name}"
        ImageDraw.Draw(sheet).text((left + 2, top + 3), caption.encode(errors="replace").decode(), "black")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / SHEET, durable=False) as partial:
            sheet.save(partial, "JPEG", quality=90)
    except OSError as error:
        return ["", f"Note: the overlays could not be saved in {folder}: {error.strerror}. Choose another --work-dir."]
    return ["", f"Overlays: {folder / SHEET}"]


def _labelled(sample: dict[str, Any], split: Split) -> Image.Image:
    """Draw the labels as if they were predictions. Unlabelled pixels are darkened."""
    metainfo, where = split.metainfo, {"img_path": sample["img_path"]}
    if "gt_seg_map" in sample:
        metainfo = {"classes": [*split.classes, _UNLABELLED_ROW], "palette": [*metainfo["palette"], (0, 0, 0)]}
        indices = torch.from_numpy(sample["gt_seg_map"][None]).clamp(max=len(split.classes))
        return overlay(SegDataSample(metainfo=where, pred_sem_seg=PixelData(data=indices)), metainfo, 0)
    if not (instances := sample.get("instances")):
        return Image.fromarray(sample["img"][..., ::-1])
    boxes = torch.tensor([one["bbox"] for one in instances]).view(-1, 2, 2).sort(1).values.view(-1, 4)
    labels = torch.tensor([one["bbox_label"] for one in instances])
    objects = InstanceData(bboxes=boxes, labels=labels, scores=torch.ones(len(boxes)))
    if any(one.get("mask") for one in instances):
        masks = rle.decode([encoded(one["mask"], sample) for one in instances])
        objects.masks = torch.from_numpy(np.moveaxis(masks, 2, 0) > 0)
    return overlay(DetDataSample(metainfo=where, pred_instances=objects), metainfo, 0)
