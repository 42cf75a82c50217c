"""Detection data in COCO's JSON format."""

import os
from pathlib import Path
from typing import Any

import msgspec
from pycocotools import mask as rle

from mmext.data.classes import metainfo_of
from mmext.data.coco_values import (
    ABSENT,
    Identifier,
    box_of,
    encoded,
    flag,
    has_area,
    identifier,
    number,
    read_json,
    segmentation_of,
)
from mmext.data.detection import DetectionSplit
from mmext.data.folders import FileFinder, for_split, repeated, shown
from mmext.data.limits import require_sane_size
from mmext.errors import UserError, some
from mmext.registry import DATASETS


class _Annotation(msgspec.Struct, omit_defaults=True):
    id: Any = None  # for messages only: real files repeat them
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    area: Any = None
    iscrowd: Any = None
    ignore: Any = None
    segmentation: msgspec.Raw = ABSENT


class _File(msgspec.Struct):
    images: list[dict[str, Any]]
    categories: list[dict[str, Any]]
    annotations: list[_Annotation] | None = None


@DATASETS.register_module()
class CocoJson(DetectionSplit):
    """A COCO-format file and its images. Categories are matched to `metainfo`'s classes by name.

    A mask stays JSON text until its record is asked for: as Python floats, COCO's polygons take gigabytes.

    Args:
        annotations: The JSON file under `data_root`.
        images: The folder that its file names start from.
    """

    METRIC = "mmext.CocoMetric"

    def __init__(
        self, annotations: str = "annotations/instances_{split}.json", images: str = "{split}", **options: Any
    ) -> None:
        self.annotations, self.images = (for_split(path, options["split"]) for path in (annotations, images))
        self.category_ids: dict[int, Identifier] = {}  # the file's id for each label
        self._maskless: list[str] = []  # the image of each object that has no mask
        super().__init__(**options)

    def expected_paths(self) -> list[str]:
        return [self.annotations, self.images] if self.needs_images else [self.annotations]

    def get_data_info(self, idx: int) -> dict[str, Any]:
        record = super().get_data_info(idx)
        for instance in record["instances"]:
            instance["mask"] = segmentation_of(instance["mask"])
        return record

    def require_masks(self) -> None:
        if self._maskless:
            raise UserError(
                f"{self.root / self.annotations} has no segmentation for {len(self._maskless)} objects, in "
                f"{some(dict.fromkeys(self._maskless))}. Add it, or use a detector without masks."
            )

    def read_records(self) -> list[dict[str, Any]]:
        path = self.root / self.annotations
        content = read_json(path, _File, "a COCO file of labels")
        if self.labelled and content.annotations is None:
            raise UserError(f"{path} has no 'annotations'. For a split without labels, set labelled=False.")
        annotations = content.annotations if self.labelled else []
        records, labels = self._images(content.images, path), self._labels_by_id(content.categories, annotations, path)
        for index, entry in enumerate(annotations):
            try:
                record = _listed(records, entry.image_id, "image_id")
                label = _listed(labels, entry.category_id, "category_id")
                if label is None:
                    self.drop_stranger()
                elif entry.ignore and not self.test_mode and flag(entry.ignore, "ignore"):
                    self.dropped["objects marked ignore"] += 1  # as mmdet does; pycocotools scores them
                elif record is not None:
                    record["instances"].append(self._instance(entry, label, record))
            except ValueError as error:
                self._note_invalid(path, f"annotations[{index}]", entry, error)
        kept = [record for record in records.values() if record is not None]
        if self._maskless and not self.test_mode and any(getattr(s, "with_mask", 0) for s in self.pipeline.transforms):
            if len(self._maskless) == sum(len(record["instances"]) for record in kept):
                self.require_masks()
            self.dropped["objects without a mask"] = len(self._maskless)  # mmdet's loader passes over them
        return kept

    def _note_invalid(self, path: Path, place: str, entry: Any, error: ValueError) -> None:
        text = " ".join(msgspec.json.encode(entry).decode().split())[:160]
        self.problems.append(f"{path} is not valid COCO: at {place}, {error}. Correct that entry: {text}")

    def _images(self, entries: list[dict[str, Any]], path: Path) -> dict[Identifier, dict[str, Any] | None]:
        """Return the records by id. One with a problem is None, so that its objects are not blamed too."""
        folder, finder = str(self.root / self.images), FileFinder()
        records: dict[Identifier, dict[str, Any] | None] = {}
        for index, entry in enumerate(entries):
            try:
                key = _unused(records, entry.get("id"))
                records[key] = None
                name = entry.get("file_name")
                if not (name and isinstance(name, str)):
                    raise ValueError("it lacks 'file_name'")
                width, height = (int(number(entry.get(side) or 0, side)) for side in ("width", "height"))
                if min(width, height) < 0:
                    raise ValueError(f"its size is {width}x{height}")
                require_sane_size(width, height)
                named = os.path.join(folder, name.replace("\\", "/"))
                found = finder.find(named) if self.needs_images else named
                if not found:
                    raise UserError(f"{path} names a file that does not exist: {shown(named)}. Restore it.")
                record = {"img_id": entry["id"], "img_path": found, "width": width, "height": height, "instances": []}
                self.fill_in_size(record)
                records[key] = record
            except ValueError as error:
                self._note_invalid(path, f"images[{index}]", entry, error)
            except UserError as error:
                self.problems.append(str(error))
        return records

    def _labels_by_id(
        self, entries: list[dict[str, Any]], annotations: list[_Annotation], path: Path
    ) -> dict[Identifier, int | None]:
        ids = {entry.category_id for entry in annotations if isinstance(entry.category_id, int | float | str)}
        used = set(map(identifier, ids))
        labels: dict[Identifier, int | None] = {}
        for index, entry in enumerate(entries):
            try:
                key = _unused(labels, entry.get("id"))
                labels[key] = None
                if entry.get("name") is None:
                    raise ValueError("it lacks 'name'")
                # Tools often list a category that nothing uses, such as a background.
                name = str(entry["name"])
                labels[key] = self.label_of(name, path) if key in used else self.known_label(name)
            except ValueError as error:
                self._note_invalid(path, f"categories[{index}]", entry, error)
        if twice := repeated(self.classes[label] for label in labels.values() if label is not None):
            self.problems.append(f"{path} has several categories called {some(twice)}. Name each class once.")
        self.category_ids = {label: category for category, label in labels.items() if label is not None}
        self.note_misspelt_classes(set(self.category_ids))
        return labels

    def _instance(self, entry: _Annotation, label: int, record: dict[str, Any]) -> dict[str, Any]:
        mask = segmentation_of(entry.segmentation)
        drawn, crowd = has_area(mask, record), flag(entry.iscrowd, "iscrowd") if entry.iscrowd else 0
        x, y, w, h = box_of(rle.toBbox(encoded(mask, record)).tolist() if drawn and not entry.bbox else entry.bbox)
        instance = {
            "bbox": [x, y, x + w, y + h],
            "bbox_label": label,
            "ignore_flag": crowd,
            "mask": bytes(entry.segmentation),
        }
        if self.test_mode:  # what scoring needs, free of rounding
            area = number(entry.area or 0, "area") or (rle.area(encoded(mask, record)) if drawn else w * h)
            instance |= {"xywh": [x, y, w, h], "area": float(area)}
        # A polygon of under three points is scored as an empty mask, but teaches nothing.
        if not (mask if self.test_mode else drawn):
            self._maskless.append(record["img_path"])
        return instance


def _listed(known: dict[Identifier, Any], value: Any, name: str) -> Any:
    try:
        return known[value if type(value) is int else identifier(value)]
    except KeyError:
        raise ValueError(f"nothing is listed under {name} {value!r}") from None


def _unused(known: dict[Identifier, Any], value: Any) -> Identifier:
    if (key := identifier(value)) in known:
        raise ValueError(f"the file uses this id twice: {value!r}")
    return key


@DATASETS.register_module()
class Coco(CocoJson):
    NAME, METAINFO, WITHHELD = "COCO", metainfo_of("COCO"), ("test2017", "test-dev2017")
    WHERE_TO_GET = "The 2017 images and annotations come from https://cocodataset.org/#download."

    def __init__(self, **options: Any) -> None:
        if options["split"] in self.WITHHELD:
            options = {"annotations": "annotations/image_info_{split}.json", "images": "test2017"} | options
        super().__init__(**options)
