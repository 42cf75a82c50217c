"""Fingerprint a split by what its labels say, wherever they lie and however they were saved."""

import hashlib
import os
import zlib
from typing import Any

from mmext.data.coco_values import encoded
from mmext.data.folders import portable
from mmext.data.survey import evenly_spread

# Opening all of a large training split would take minutes. These miss a change to 1% of it once in 150 times.
TRAINING_SAMPLE = 500


def data_digest(dataset: Any, sample: int | None = None) -> str | None:
    """Hash every image's name and boxes, and the masks and file sizes of `sample` images. Default: of all."""
    if not hasattr(dataset, "get_data_info"):
        return None
    outlines = sorted((_outline(dataset.get_data_info(index)), index) for index in range(len(dataset)))
    opened = (outlines[place][1] for place in evenly_spread(len(outlines), sample or len(outlines)))
    details = sorted(_details(dataset.get_data_info(index)) for index in opened)
    return hashlib.sha256(ascii([[outline for outline, _ in outlines], details]).encode()).hexdigest()[:16]


def _name(record: dict[str, Any]) -> str:
    return portable(os.path.basename(record.get("img_path") or "")).casefold()


def _outline(record: dict[str, Any]) -> tuple[str, int]:
    boxes = sorted(
        [*[round(100 * edge) for edge in one.get("bbox", ())], one.get("bbox_label", -1), bool(one.get("ignore_flag"))]
        for one in record.get("instances", ())
    )
    return _name(record), zlib.crc32(repr(boxes).encode())


def _details(record: dict[str, Any]) -> tuple[str, list[int], list[str]]:
    """An image is known by its size in bytes, which tells a blurred copy from it. JPEG decoders differ."""
    files, mask = [record.get("img_path")], record.get("seg_map_path")
    masks = [str(encoded(one["mask"], record)["counts"]) for one in record.get("instances", ()) if one.get("mask")]
    if mask and "mask_coding" in record:
        masks.append(str(zlib.crc32(record["mask_coding"].read_indices(mask))))
    else:  # a stock reader's
        files.append(mask)
    return _name(record), [os.path.getsize(path) for path in files if path and os.path.isfile(path)], sorted(masks)
