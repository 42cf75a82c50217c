"""Rank backbones across tasks by their mean rank."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mmext.study.leaderboard.boards import Board, Row
from mmext.study.leaderboard.ranking import Place, places

_SET_PER_TASK = ("model.backbone.drop_path_rate", "model.backbone.c4")


@dataclass
class Entrant:
    """One backbone with one set of starting weights. Only one that ran every task has places."""

    rows: list[Row | None]
    places: list[Place]

    @property
    def row(self) -> Row:
        return next(row for row in self.rows if row)

    @cached_property
    def mean_rank(self) -> float | None:
        return sum(place.rank for place in self.places) / len(self.places) if self.places else None


@dataclass
class Overall:
    boards: list[Board]
    entrants: list[Entrant]

    def place(self, entrant: Entrant) -> Place | None:
        if (own := entrant.mean_rank) is None:
            return None
        means = [mean for other in self.entrants if (mean := other.mean_rank) is not None]
        return Place(1 + sum(mean < own for mean in means), means.count(own) > 1)


def rank_across_tasks(boards: Sequence[Board]) -> Iterator[Overall]:
    """Yield a ranking for each kind of study that has one: real or generated data, full or shortened schedules."""
    kinds: dict[tuple[bool, bool], dict[str, Board]] = defaultdict(dict)
    for board in boards:  # a task's largest board comes first
        if board.first.training_is_known and len(board.rows) > 1:
            kinds[board.first.generated_data, board.is_shortened].setdefault(board.task, board)
    for _, by_task in sorted(kinds.items()):
        if overall := _overall(list(by_task.values())):
            yield overall


def _overall(boards: list[Board]) -> Overall | None:
    rows: dict[frozenset[Any], dict[int, Row]] = defaultdict(dict)
    for index, board in enumerate(boards):
        for row in sorted(board.rows, key=lambda row: -len(row.runs)):  # of equally many seeds, the best
            rows[_identity(row)].setdefault(index, row)

    # A missing task must neither help nor harm, so take the largest block of backbones and tasks without a hole.
    ran = {frozenset(own) for own in rows.values()}
    blocks = {tuple(sorted(first & second)) for first in ran for second in ran}
    complete = {block: [own for own in rows.values() if own.keys() >= set(block)] for block in sorted(blocks)}
    usable = [block for block, entrants in complete.items() if len(block) > 1 and len(entrants) > 1]
    if not usable:
        return None
    block = max(usable, key=lambda block: (len(block) * len(complete[block]), len(block)))

    by_board = [places([own[index].score for own in complete[block]], boards[index].images) for index in block]
    ranked = [
        Entrant([own[index] for index in block], list(own_places))
        for own, own_places in zip(complete[block], zip(*by_board, strict=True), strict=True)
    ]
    partial = [[own.get(index) for index in block] for own in rows.values()]
    ranked.sort(key=lambda entrant: entrant.mean_rank or 0)
    unranked = [Entrant(own, []) for own in partial if any(own) and not all(own)]
    return Overall([boards[index] for index in block], ranked + unranked)


def _identity(row: Row) -> frozenset[Any]:
    model = [(key, value) for key, value in row.settings.items() if key.startswith("model.backbone.")]
    kept = (item for item in model if item[0] not in _SET_PER_TASK)
    return frozenset([("backbone", row.first.backbone), ("weights", row.settings["weights"]), *kept])
