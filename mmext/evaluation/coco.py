"""COCO's twelve numbers for boxes and masks, computed by hotcoco."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np

from mmext.data.coco import CocoJson, box_of, encoded, identifier, read_json
from mmext.errors import UserError
from mmext.evaluation.base import SavedPredictionsMetric, Scores, percent
from mmext.evaluation.run_lengths import encode_masks
from mmext.files import replacing
from mmext.registry import METRICS

SUMMARY = ("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large")
SUMMARY += ("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large")  # type: ignore[assignment]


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

    def score(self, path: Path) -> Scores:
        detections = read_json(path)
        if not (isinstance(detections, list) and all(isinstance(one, dict) for one in detections)):
            raise UserError(f"{path} is not a COCO results file, which is a list of detections.")
        # pycocotools breaks ties between scores in the order of the image ids.
        by_id = {identifier(record["img_id"]): record for record in self.dataset.records()}
        records = {key: by_id[key] for key in sorted(by_id, key=lambda key: (isinstance(key, str), key))}
        has_masks = any(one.get("segmentation") for one in detections) if detections else self.masks
        has_boxes = not (detections and has_masks) or any("bbox" in one for one in detections)
        scores = Scores()
        for name, kind, wanted in (("box", "bbox", has_boxes), ("mask", "segm", has_masks)):
            if wanted:
                truth = hotcoco.COCO(self._labels(list(records.values()), kind))
                found = truth.load_res(self._detections(detections, records, kind, path))
                evaluation: Any = hotcoco.COCOeval(truth, found, kind)
                evaluation.evaluate()
                evaluation.accumulate()
                evaluation.summary_lines()
                scores.metrics |= {f"{name}_{k}": percent(v) for k, v in zip(SUMMARY, evaluation.stats, strict=True)}
                # (threshold, recall, class, area, most detections); -1 throughout for a class with no objects
                precision = np.asarray(evaluation.eval["precision"])[:, :, :, 0, -1]
                scores.add_classes(f"{name}_AP", self.dataset.classes, precision.mean((0, 1)))
        return scores

    def _labels(self, records: list[dict[str, Any]], kind: str) -> dict[str, Any]:
        """Restate the labels with every id counted from 1, whatever the file's own numbering."""
        images = []
        annotations: list[dict[str, Any]] = []
        for number, record in enumerate(records, 1):
            images.append({"id": number, "file_name": "", "width": record["width"], "height": record["height"]})
            for instance in record["instances"]:
                annotation = {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": instance["bbox_label"] + 1,
                    "bbox": instance["xywh"],
                    "area": instance["area"],
                    "iscrowd": instance["ignore_flag"],
                }
                if kind == "segm":
                    if not instance["mask"]:
                        raise UserError(
                            f"An object of {record['img_path']} has no segmentation in "
                            f"{self.dataset.annotations}. Add it, or use a detector without masks."
                        )
                    annotation["segmentation"] = encoded(instance["mask"], record)
                annotations.append(annotation)
        categories = [{"id": label + 1, "name": name} for label, name in enumerate(self.dataset.classes)]
        return {"images": images, "annotations": annotations, "categories": categories}

    def _detections(
        self, detections: list[dict[str, Any]], records: dict[Any, Any], kind: str, path: Path
    ) -> list[dict[str, Any]]:
        numbers = {key: number for number, key in enumerate(records, 1)}
        categories = {category: label + 1 for label, category in self.dataset.category_ids.items()}
        restated = []
        for detection in detections:
            try:
                image, category = identifier(detection["image_id"]), identifier(detection["category_id"])
                if image not in numbers:
                    raise ValueError(f"image {image!r} is not in split {self.dataset.split}")
                if category not in categories:
                    raise ValueError(f"category {category!r} is not in {self.dataset.annotations}")
                one = {"image_id": numbers[image], "category_id": categories[category]}
                if not math.isfinite(score := float(detection["score"])):
                    raise ValueError(f"its score is {score}")
                # A mask goes without its box, so that its own area makes it small, medium or large.
                if kind == "segm":
                    restated.append(
                        {
                            **one,
                            "score": score,
                            "segmentation": encoded(detection["segmentation"], records[image]),
                        }
                    )
                else:
                    restated.append({**one, "score": score, "bbox": box_of(detection["bbox"])})
            except (KeyError, TypeError, ValueError) as error:
                problem = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise UserError(f"{path} has a detection that cannot be scored: {problem}.") from error
        return restated
