"""Rank rows by their mean score, calling no gap that the seeds could explain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

# MoCo reports about this spread of AP over five runs, on VOC2007's test images.
_KNOWN_SPREAD, _KNOWN_IMAGES = 0.2, 4952
_T_FOR_FEW = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}


@dataclass(frozen=True)
class Sample:
    """One score over seeds. `spread` is the sample standard deviation; one seed has none."""

    mean: float
    spread: float | None
    count: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Sample":
        count, mean = len(values), math.fsum(values) / len(values)
        squares = math.fsum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(squares / (count - 1)) if count > 1 else None, count)


@dataclass(frozen=True)
class Place:
    """`rank` is one more than the number of rows that are clearly better. `tied`: some row is within the noise."""

    rank: int
    tied: bool

    def __str__(self) -> str:
        return f"{self.rank}{'=' * self.tied}"


def student_t(freedom: int) -> float:
    """Return the two-sided 95% point, by its series in 1/freedom. scipy would take longer to import than all else."""
    return _T_FOR_FEW.get(freedom) or 1.95996 + 2.3723 / freedom + 2.8225 / freedom**2 + 2.9 / freedom**3


def pooled_spread(samples: Sequence[Sample], images: int | None) -> tuple[float, int]:
    """Return the spread between seeds over all rows, and its degrees of freedom.

    With no repeated seed these are 0, and the spread is assumed: a known one, enlarged for fewer scored `images`.
    """
    if not (freedom := sum(sample.count - 1 for sample in samples)):
        return _KNOWN_SPREAD * math.sqrt(max(1, _KNOWN_IMAGES / (images or _KNOWN_IMAGES))), 0
    squares = sum((sample.count - 1) * (sample.spread or 0) ** 2 for sample in samples)
    return math.sqrt(squares / freedom), freedom


def places(samples: Sequence[Sample], images: int | None = None) -> list[Place]:
    """Test each gap at 95%. A row is taken to be as noisy as its own seeds or the pooled ones, whichever is more."""
    pooled, freedom = pooled_spread(samples, images)
    t = student_t(freedom) if freedom else 1.96
    rows = [(one.mean, (t * max(pooled, one.spread or 0)) ** 2 / one.count) for one in samples]
    result = []
    for mean, noise in rows:
        clear = [other > mean for other, other_noise in rows if (other - mean) ** 2 > noise + other_noise]
        result.append(Place(1 + sum(clear), len(clear) < len(rows) - 1))
    return result
