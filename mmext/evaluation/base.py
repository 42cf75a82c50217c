"""One path from predictions to scores, for validation, `test` and `score` alike."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine.evaluator import BaseMetric

from mmext.data.base import Split
from mmext.errors import UserError


@dataclass
class Scores:
    """In percent. None marks what the labels leave undefined, such as the AP of a class with no objects."""

    metrics: dict[str, float | None] = field(default_factory=dict)
    per_class: dict[str, dict[str, float | None]] = field(default_factory=dict)

    def add_classes(self, metric: str, classes: Sequence[str], fractions: Iterable[float]) -> None:
        self.per_class[metric] = dict(zip(classes, map(percent, fractions), strict=True))


def percent(fraction: float) -> float | None:
    """Libraries mark an undefined score with NaN or -1."""
    return None if math.isnan(fraction) or fraction < 0 else 100 * float(fraction)


class SavedPredictionsMetric(BaseMetric):
    """Writes the predictions first and scores what it wrote, so that a failed scoring loses nothing."""

    default_prefix = ""
    DATASET: type[Split] = Split
    FILE_NAME = "predictions"

    dataset: Any
    path: Path
    scores = Scores()

    def bind(self, dataset: Any, folder: Path) -> None:
        """Give the metric its labels, and a folder for the predictions."""
        if not isinstance(dataset, self.DATASET):
            raise UserError(
                f"mmext.{type(self).__name__} scores mmext.{self.DATASET.__name__} data, not "
                f"{type(dataset).__name__}. Set val_evaluator and test_evaluator to suit the data set."
            )
        if not dataset.test_mode:
            raise UserError(f"Split {dataset.split} is read as for training, which drops labels. Set test_mode=True.")
        self.dataset, self.path = dataset, folder / self.FILE_NAME
        self.collect_dir = str(folder / ".gathering")  # mmengine would use the current folder

    def save(self, results: list[Any]) -> None:
        """Write to `self.path` what `process` collected on all processes."""

    def score(self, path: Path) -> Scores:
        raise NotImplementedError

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        self.save(results)
        self.scores = self.score(self.path) if self.dataset.labelled else Scores()
        return {name: value for name, value in self.scores.metrics.items() if value is not None}
