"""A run's learning curve, small enough for every checkpoint and record."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_LOSS_POINTS = 100


@dataclass
class Curve:
    """`losses` holds [last step, sum, count] of each stretch, so that a resumed run completes the open one."""

    losses: list[list[Any]] = field(default_factory=list)
    scores: dict[int, dict[str, float]] = field(default_factory=dict)

    def add_loss(self, step: int, steps: int, loss: float) -> None:
        if not math.isfinite(loss):
            return
        stretch = math.ceil(steps / _LOSS_POINTS)
        continues = self.losses and (self.losses[-1][0] - 1) // stretch == (step - 1) // stretch
        _, total, count = self.losses.pop() if continues else (0, 0.0, 0)
        self.losses.append([step, total + loss, count + 1])

    def add_scores(self, step: int, metrics: Mapping[str, Any]) -> None:
        numbers = {name: float(value) for name, value in metrics.items() if isinstance(value, int | float)}
        self.scores[step] = {name: value for name, value in numbers.items() if math.isfinite(value)}

    def series(self) -> dict[str, dict[str, list[float]]]:
        """Return the steps and values of the loss and of each score."""
        points = [("loss", step, total / count) for step, total, count in self.losses]
        points += [(name, step, value) for step, scores in self.scores.items() for name, value in scores.items()]
        series: dict[str, dict[str, list[float]]] = {}
        for name, step, value in points:
            line = series.setdefault(name, {"steps": [], "values": []})
            line["steps"].append(step)
            line["values"].append(round(value, 5))
        return series
