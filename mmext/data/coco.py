"""Detection data in COCO's JSON format."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset
from pycocotools import mask as rle

from mmext.data.detection import DetectionSplit
from mmext.errors import UserError, some
from mmext.registry import DATASETS


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path} as JSON: {error}. Restore the file.") from error


def identifier(value: Any) -> int | str:
    """Labelling tools write the id 7 as 7, 7.0 or "7"."""
    if isinstance(value, str):
        return int(value) if value.isdecimal() else value
    return int(value) if value == int(value) else str(value)


def _flag(value: Any) -> int:
    return {"true": 1, "false": 0, "1": 1, "0": 0, "": 0}[value.lower()] if isinstance(value, str) else int(bool(value))


def box_of(values: Any) -> list[float]:
    x, y, w, h = map(float, values)
    if not math.isfinite(x + y + w + h):
        raise ValueError(f"the box {values} is not finite")
    return [x, y, w, h]


def encoded(segmentation: Any, record: dict[str, Any]) -> dict[str, Any]:
    """Return polygons or either form of RLE as compressed RLE."""
    size = [record["height"], record["width"]]
    if isinstance(segmentation, list):
        polygons = [polygon for polygon in segmentation if len(polygon) >= 6]
        mask = rle.merge(rle.frPyObjects(polygons or [[0.0] * 6], *size))
    elif list(segmentation["size"]) != size:
        raise ValueError(f"its mask is {segmentation['size']}, but the image is {size}")
    elif isinstance(segmentation["counts"], list):
        mask = rle.frPyObjects(segmentation, *size)
    else:
        return segmentation
    return {"size": size, "counts": mask["counts"].decode()}


@DATASETS.register_module()
class CocoJson(DetectionSplit):
    """A COCO-format file and its images. Categories are matched to `metainfo`'s classes by name.

    Args:
        annotations: The JSON file under `data_root`.
        images: The folder that its file names start from.
    """

    METRIC = "mmext.CocoMetric"

    def __init__(
        self, annotations: str = "annotations/instances_{split}.json", images: str = "{split}", **options: Any
    ) -> None:
        self.annotations, self.images = (path.format(split=options["split"]) for path in (annotations, images))
        self.category_ids: dict[int, int | str] = {}  # the file's id for each label
        super().__init__(**options)

    def expected_paths(self) -> list[str]:
        return [self.annotations, self.images] if self.needs_images else [self.annotations]

    def read_records(self) -> list[dict[str, Any]]:
        path = self.root / self.annotations
        content = entry = read_json(path)
        folder = str(self.root / self.images)
        try:
            names = {identifier(entry["id"]): entry["name"] for entry in content["categories"]}
            records = {}
            for entry in content["images"]:
                records[identifier(entry["id"])] = {
                    "img_id": entry["id"],
                    "img_path": f"{folder}/{entry['file_name']}".replace("\\", "/"),
                    "width": int(entry["width"]),
                    "height": int(entry["height"]),
                    "instances": [],
                }
            if len(records) < len(content["images"]) or len(names) < len(content["categories"]):
                raise UserError(f"{path} uses an image or category id twice. Give each its own.")
            entry = content
            annotations = content["annotations"] if self.labelled else []
            labels = self._labels_by_id(names, {entry["category_id"] for entry in annotations}, path)
            for entry in annotations:
                record, label = (
                    records[identifier(entry["image_id"])],
                    labels[identifier(entry["category_id"])],
                )
                if label is None:
                    self.dropped["objects of other classes"] += 1
                else:
                    record["instances"].append(self._instance(entry, label, record))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            problem = f"nothing is listed under {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{path} is not valid COCO: {problem}, in {str(entry)[:160]}") from error
        self.require_images((record["img_path"] for record in records.values()), path)
        return list(records.values())

    def _labels_by_id(self, names: dict[Any, str], used: set[Any], path: Path) -> dict[Any, int | None]:
        # Tools often list a category that nothing uses, such as a background.
        used, known = set(map(identifier, used)), {name.strip().casefold() for name in self.classes}
        labels = {
            category: self.label_of(name, path)
            for category, name in names.items()
            if category in used or name.strip().casefold() in known
        }
        uses = Counter(label for label in labels.values() if label is not None)
        if repeated := [self.classes[label] for label, count in uses.items() if count > 1]:
            raise UserError(f"{path} has several categories called {some(repeated)}. Name each class once.")
        self.category_ids = {label: category for category, label in labels.items() if label is not None}
        return labels

    def _instance(self, entry: dict[str, Any], label: int, record: dict[str, Any]) -> dict[str, Any]:
        mask = entry.get("segmentation") or []
        x, y, w, h = box_of(entry.get("bbox") or rle.toBbox(encoded(entry["segmentation"], record)))
        instance = {
            "bbox": [x, y, x + w, y + h],
            "bbox_label": label,
            "ignore_flag": _flag(entry.get("iscrowd")),
            "mask": mask,
        }
        if self.test_mode:  # what scoring needs, free of rounding
            area = entry.get("area")
            if area is None:
                area = rle.area(encoded(mask, record)) if mask else w * h
            instance |= {"xywh": [x, y, w, h], "area": float(area)}
        return instance


@DATASETS.register_module()
class Coco(CocoJson):
    NAME, METAINFO, WITHHELD = "COCO", CocoDataset.METAINFO, ("test2017", "test-dev2017")
    WHERE_TO_GET = "The 2017 images and annotations come from https://cocodataset.org/#download."

    def __init__(self, **options: Any) -> None:
        if options["split"] in self.WITHHELD:
            options = {"annotations": "annotations/image_info_{split}.json", "images": "test2017"} | options
        super().__init__(**options)
