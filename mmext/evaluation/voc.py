"""VOC2007's 11-point average precision, by the devkit's matching rules."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmext.data.folders import portable, read_text
from mmext.data.voc import TO_EDGES, VocFolders
from mmext.errors import UserError
from mmext.evaluation.base import SavedPredictionsMetric, Scores, percent
from mmext.files import replacing
from mmext.registry import METRICS

THRESHOLDS = np.arange(50, 100, 5) / 100
# As the Python evaluators behind published scores compute them: 0.3, 0.6 and 0.7 come out a hair high.
_RECALLS = np.arange(11) * 0.1
_FILE_NAME = re.compile(r"comp\d_det_[a-z]+_(.+)\.txt")


@METRICS.register_module()
class VocMetric(SavedPredictionsMetric):
    """voc_AP50, voc_AP75, and voc_AP over ten thresholds. Predictions are the devkit's file for each class."""

    DATASET = VocFolders

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            found = sample["pred_instances"]
            corners = found["bboxes"].cpu().double().numpy() - TO_EDGES
            rows = zip(found["labels"].tolist(), found["scores"].tolist(), corners.tolist(), strict=True)
            self.results.append(
                [(label, " ".join(map(str, (sample["img_id"], score, *box)))) for label, score, box in rows]
            )

    def _file_names(self) -> list[str]:
        return [name.replace("/", "_") for name in self.dataset.classes]

    def save(self, results: list[Any]) -> None:
        lines = defaultdict(list)
        for image in results:
            for label, line in image:
                lines[label].append(f"{line}\n")
        self.path.mkdir(parents=True, exist_ok=True)
        for label, name in enumerate(self._file_names()):
            with replacing(self.path / f"comp4_det_test_{name}.txt", durable=False) as partial:
                partial.write_text("".join(lines[label]), "utf-8")

    def score(self, path: Path) -> Scores:
        files, names = self._files(path), self._file_names()
        objects: list[dict[str, list[Any]]] = [defaultdict(list) for _ in names]
        images = set()
        for record in self.dataset.records():
            images.add(record["img_id"])
            for instance in record["instances"]:
                objects[instance["bbox_label"]][record["img_id"]].append([*instance["bbox"], instance["ignore_flag"]])
        precision = np.array(
            [_average_precision(*self._read(files.get(name), images), objects[i]) for i, name in enumerate(names)]
        )
        if np.isnan(precision).all():
            raise UserError(f"Split {self.dataset.split} has no object, so it has no score.")
        scores = Scores()
        for name, values in (
            ("voc_AP", precision.mean(1)),
            ("voc_AP50", precision[:, 0]),
            ("voc_AP75", precision[:, 5]),
        ):
            scores.metrics[name] = percent(np.nanmean(values))
            scores.add_classes(name, self.dataset.classes, values)
        return scores

    def _files(self, folder: Path) -> dict[str, Path]:
        """Return each class's file. A class without one has no detections."""
        files: dict[str, Path] = {}
        for path in sorted(folder.glob("comp*.txt")):
            if match := _FILE_NAME.fullmatch(path.name):
                if match[1] not in self._file_names():
                    raise UserError(f"{path} is for a class that {self.dataset.name} does not have.")
                if files.setdefault(match[1], path) != path:
                    raise UserError(f"{files[match[1]]} and {path} are for one class. Keep one of them.")
        if not files:
            raise UserError(f"{folder} is not a folder of files named comp4_det_test_<class>.txt.")
        return files

    def _read(self, path: Path | None, known: set[str]) -> tuple[list[str], np.ndarray]:
        """Return the detections' images, and their scores and boxes as rows."""
        images, rows = [], []
        for number, line in enumerate(read_text(path).splitlines() if path else [], 1):
            if not line.strip():
                continue
            image, *fields = line.strip().rsplit(maxsplit=5)
            try:
                row = [float(field) for field in fields]
            except ValueError:
                row = []
            if len(row) != 5 or not abs(sum(row)) < np.inf:
                raise UserError(f"{path}, line {number}: expected `image score xmin ymin xmax ymax`.")
            if (image := portable(image)) not in known:
                raise UserError(f"{path}, line {number}: image {image} is not in split {self.dataset.split}.")
            images.append(image)
            rows.append(row)
        return images, np.array(rows).reshape(-1, 5) + np.array([0, *TO_EDGES])


def _average_precision(images: list[str], detections: np.ndarray, objects: dict[str, list[Any]]) -> np.ndarray:
    """Return one class's AP at each threshold; NaN if it has no object that counts."""
    positives = sum(not difficult for boxes in objects.values() for *_, difficult in boxes)
    if not positives:
        return np.full(len(THRESHOLDS), np.nan)
    order = np.argsort(-detections[:, 0], kind="stable")
    ranks_in = defaultdict(list)
    for rank, index in enumerate(order):
        ranks_in[images[index]].append(rank)

    # Each detection competes only for the object that it overlaps most.
    overlap, nearest, difficult = np.zeros(len(order)), np.zeros(len(order), int), np.zeros(len(order), bool)
    first_id = 0
    for image, boxes in objects.items():
        truth, ranks = np.array(boxes, float), ranks_in.get(image, [])
        overlaps = _iou(detections[order[ranks], 1:], truth[:, :4])
        best = overlaps.argmax(1)
        overlap[ranks], nearest[ranks], difficult[ranks] = overlaps.max(1), first_id + best, truth[best, 4]
        first_id += len(truth)

    result = []
    for threshold in THRESHOLDS:
        close = overlap >= threshold
        claims = np.flatnonzero(close & ~difficult)
        hit = np.zeros(len(order), bool)
        hit[claims[np.unique(nearest[claims], return_index=True)[1]]] = True
        hits = np.cumsum(hit[~(close & difficult)])  # finding a difficult object is neither right nor wrong
        precision, recall = hits / np.arange(1, len(hits) + 1), hits / positives
        result.append(np.mean([precision[recall >= level].max(initial=0) for level in _RECALLS]))
    return np.array(result)


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    common = sides.clip(min=0).prod(2)
    area_a, area_b = ((boxes[:, 2:] - boxes[:, :2]).clip(min=0).prod(1) for boxes in (a, b))
    return common / (area_a[:, None] + area_b - common)
