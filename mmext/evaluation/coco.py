"""COCO's twelve numbers for boxes and masks, computed by hotcoco."""

import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hotcoco
import msgspec
import numpy as np

from mmext.data.base import collector_paused
from mmext.data.coco import CocoJson
from mmext.data.coco_values import (
    ABSENT,
    Identifier,
    encoded,
    has_area,
    identifier,
    read_json,
    segmentation_of,
)
from mmext.errors import UserError, some
from mmext.evaluation.base import SavedPredictionsMetric, Scores, percent
from mmext.evaluation.run_lengths import encode_masks
from mmext.files import replacing
from mmext.registry import METRICS

SUMMARY = ("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large")
SUMMARY += ("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large")  # type: ignore[assignment]


class _Detection(msgspec.Struct):
    image_id: int | float | str | None = None
    category_id: int | float | str | None = None
    score: float | None = None
    bbox: list[float] | None = None
    segmentation: msgspec.Raw = ABSENT


@METRICS.register_module()
class CocoMetric(SavedPredictionsMetric):
    """Predictions are one COCO results file. A file is scored for whichever of boxes and masks it holds.

    Args:
        masks: The model predicts masks, so even an empty file gets a mask AP.
    """

    DATASET = CocoJson
    FILE_NAME = "predictions.json"

    def __init__(self, masks: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.masks = masks

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            found = sample["pred_instances"]
            boxes, scores, labels = (found[key].tolist() for key in ("bboxes", "scores", "labels"))
            masks = encode_masks(found["masks"]) if "masks" in found else None
            detections = []
            for index, ((x1, y1, x2, y2), score, label) in enumerate(zip(boxes, scores, labels, strict=True)):
                if label not in self.dataset.category_ids:  # the file lists no such class, so it has no AP
                    continue
                detection = {
                    "image_id": sample["img_id"],
                    "category_id": self.dataset.category_ids[label],
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "score": score,
                }
                if masks:
                    detection["segmentation"] = masks[index]
                detections.append(detection)
            self.results.append(detections)

    def save(self, results: list[Any]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as partial:
            partial.write_text(json.dumps([detection for image in results for detection in image]))

    @collector_paused()
    def score(self, path: Path) -> Scores:
        detections = read_json(path, list[_Detection], "a COCO results file, which is a list of detections")
        # pycocotools breaks ties between scores in the order of the image ids.
        by_id = {identifier(record["img_id"]): record for record in self.dataset.records()}
        records = {key: by_id[key] for key in sorted(by_id, key=lambda key: (isinstance(key, str), key))}
        has_masks = any(map(_has_mask, detections)) if detections else self.masks
        has_boxes = not (detections and has_masks) or any(one.bbox for one in detections)
        scores = Scores()
        for name, kind, wanted in (("box", "bbox", has_boxes), ("mask", "segm", has_masks)):
            if wanted:
                truth = self._labels(list(records.values()), kind)
                try:
                    found = truth.load_res(self._detections(detections, records, kind))
                except ValueError as error:
                    raise UserError(
                        f"{path} has a detection that cannot be scored: {error}. Correct the file, or name the "
                        "config and split that it was made for."
                    ) from error
                evaluation: Any = hotcoco.COCOeval(truth, found, kind)
                evaluation.evaluate()
                evaluation.accumulate()
                evaluation.summary_lines()
                scores.metrics |= {f"{name}_{k}": percent(v) for k, v in zip(SUMMARY, evaluation.stats, strict=True)}
                # (threshold, recall, class, area, most detections); -1 throughout for a class with no objects
                precision = np.asarray(evaluation.eval["precision"])[:, :, :, 0, -1]
                scores.add_classes(f"{name}_AP", self.dataset.classes, precision.mean((0, 1)))
        return scores

    def _labels(self, records: list[dict[str, Any]], kind: str) -> hotcoco.COCO:
        """Restate the labels with every id counted from 1, whatever the file's own numbering."""
        objects = [(place, one) for place, record in enumerate(records) for one in record["instances"]]
        if not objects:
            raise UserError(f"Split {self.dataset.split} has no object, so it has no score.")
        masks: Any = None
        if kind == "segm":
            self.dataset.require_masks()
            if sizeless := next((r for r in records if not (r["width"] and r["height"])), None):
                raise UserError(
                    f"{self.dataset.annotations} gives no width and height for {sizeless['img_path']}, "
                    "and masks cannot be scored without. Add them."
                )
            masks = [encoded(one["mask"], records[place]) for place, one in objects]
        return hotcoco.COCO.from_arrays(
            [{"id": i, "file_name": "", "width": r["width"], "height": r["height"]} for i, r in enumerate(records, 1)],
            [{"id": label + 1, "name": name} for label, name in enumerate(self.dataset.classes)],
            np.array([place + 1 for place, _ in objects]),
            np.array([one["bbox_label"] + 1 for _, one in objects]),
            np.array([one["xywh"] for _, one in objects]),
            area=np.array([one["area"] for _, one in objects]),
            iscrowd=np.array([one["ignore_flag"] for _, one in objects]),
            segmentation=masks,
        )

    def _detections(self, detections: list[_Detection], records: dict[Identifier, Any], kind: str) -> Any:
        """Restate the detections in the labels' numbering: boxes as rows, masks as dictionaries."""
        places = {key: place for place, key in enumerate(records, 1)}
        labels = {category: label + 1 for label, category in self.dataset.category_ids.items()}
        images = _renumbered([one.image_id for one in detections], places, "image", f"split {self.dataset.split}")
        categories = _renumbered([one.category_id for one in detections], labels, "category", self.dataset.annotations)
        scores = np.array([one.score for one in detections], float)
        _require_finite(scores, detections, "score")
        if kind == "bbox":
            rows = (one.bbox if one.bbox and len(one.bbox) == 4 else [math.nan] * 4 for one in detections)
            boxes = np.fromiter(itertools.chain.from_iterable(rows), float, 4 * len(detections)).reshape(-1, 4)
            _require_finite(boxes.sum(1), detections, "bbox")
            return np.column_stack([images, boxes, scores, categories])
        # A mask goes without its box, so that its own area makes it small, medium or large.
        ordered = list(records.values())
        return [
            {"image_id": i, "category_id": k, "score": one.score, "segmentation": _mask_of(one, ordered[i - 1])}
            for i, k, one in zip(images, categories, detections, strict=True)
        ]


def _renumbered(ids: list[Any], numbers: dict[Identifier, int], kind: str, home: str) -> list[int]:
    distinct = dict.fromkeys(ids)
    if None in distinct:
        raise ValueError(f"it lacks '{kind}_id'")
    if unknown := [repr(value) for value in distinct if identifier(value) not in numbers]:
        raise ValueError(f"{kind} {some(unknown)} is not in {home}")
    table = {value: numbers[identifier(value)] for value in distinct}
    return [table[value] for value in ids]


def _require_finite(values: np.ndarray, detections: list[_Detection], name: str) -> None:
    for index in np.flatnonzero(~np.isfinite(values))[:1]:
        value = getattr(detections[index], name)
        raise ValueError(f"number {index + 1} " + (f"lacks {name!r}" if value is None else f"has the {name} {value}"))


def _mask_of(detection: _Detection, record: dict[str, Any]) -> dict[str, Any]:
    try:
        mask = segmentation_of(detection.segmentation)
        if not (has_area(mask, record) or mask):
            raise ValueError("it lacks 'segmentation'")
    except ValueError as error:
        raise ValueError(f"on image {detection.image_id!r}, {error}") from error
    return encoded(mask, record)


def _has_mask(detection: _Detection) -> bool:
    """Some tools write an empty segmentation beside every box."""
    text = detection.segmentation
    return text is not ABSENT and bool(bytes(text).strip(b'[]{}" \t\r\n').removeprefix(b"null"))
