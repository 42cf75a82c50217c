"""Group records into boards of one protocol, and each board's seeds into rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mmext.study.leaderboard.pretraining import NOT_STATED, pretraining_data, weights_name
from mmext.study.leaderboard.protocol import contrast, divide, shown, varying
from mmext.study.leaderboard.ranking import Place, Sample, places
from mmext.study.leaderboard.record import Record

HEADS = {
    "upernet": "UperNet",
    "faster_rcnn": "Faster R-CNN",
    "faster_rcnn_c4": "Faster R-CNN C4",
    "mask_rcnn": "Mask R-CNN",
    "mask_rcnn_c4": "Mask R-CNN C4",
    "cascade_mask_rcnn": "Cascade Mask R-CNN",
    "fcos": "FCOS",
}
GENERATED = " (generated data)"
_SETTINGS_NAMED = 3


@dataclass
class Row:
    """Runs that differ in their seed alone."""

    settings: dict[str, Any]
    runs: list[Record]
    variant: str = ""  # what tells it from rows of the same backbone and pretraining data
    place: Place | None = None

    @property
    def first(self) -> Record:
        return self.runs[0]

    @cached_property
    def pretraining(self) -> str:
        return pretraining_data(self.first)

    @cached_property
    def scores(self) -> dict[str, Sample]:
        """Each score that all the seeds have."""
        values = {name: [run.metrics.get(name) for run in self.runs] for name in self.first.metrics}
        return {name: Sample.of(seeds) for name, seeds in values.items() if None not in seeds}  # type: ignore[arg-type]

    @property
    def score(self) -> Sample:
        return self.scores[self.first.metric]

    @property
    def millions_of_parameters(self) -> float | None:
        return self.first.cost.parameters and self.first.cost.parameters / 1e6

    @property
    def gigaflops(self) -> float | None:
        counts = (run.cost.multiply_accumulates for run in self.runs)
        return next((count.total / 1e9 for count in counts if count and count.total), None)

    def speed(self, hardware: str | None) -> float | None:
        """Training images a second, over the seeds that ran on `hardware`."""
        costs = [run.cost for run in self.runs if hardware and run.cost.hardware == hardware]
        speeds = [cost.images_per_second for cost in costs if cost.images_per_second]
        return Sample.of(speeds).mean if speeds else None


@dataclass
class Board:
    """Rows that share a protocol, best first."""

    protocol: dict[str, Any]
    rows: list[Row] = field(default_factory=list)
    title: str = ""
    set_apart: str = ""  # how it differs from the first board of its task

    @property
    def first(self) -> Record:
        return self.rows[0].first

    @property
    def task(self) -> str:
        return f"{self.first.dataset}, {HEADS.get(self.first.head, self.first.head)}"

    @property
    def images(self) -> int | None:
        return self.protocol.get("eval_size")

    @property
    def runs(self) -> list[Record]:
        return [run for row in self.rows for run in row.runs]

    @cached_property
    def is_shortened(self) -> bool:
        return all(run.protocol.get("follows_full_schedule") is False for run in self.runs)

    @cached_property
    def hardware(self) -> str | None:
        """Speeds are compared on one kind of machine: that of most runs."""
        counts = Counter(run.cost.hardware for run in self.runs if run.cost.hardware)
        return max(sorted(counts), key=counts.__getitem__, default=None)


def make_boards(records: Iterable[Record]) -> tuple[list[Board], list[str]]:
    """Return the boards, and a line on each record that repeats another."""
    notices: list[str] = []
    boards = [_board(protocol, runs, notices) for protocol, runs in _by_protocol(records)]
    boards.sort(
        key=lambda board: (
            board.first.generated_data,
            board.task,
            not board.first.training_is_known,
            board.is_shortened,
            -len(board.rows),
            -len(board.runs),
            min(run.path for run in board.runs),
        )
    )
    by_task = defaultdict(list)
    for board in boards:
        by_task[board.task + GENERATED * board.first.generated_data].append(board)
    for task, peers in by_task.items():
        for number, board in enumerate(peers, 1):
            board.title = f"{task}, protocol {number}" if len(peers) > 1 else task
            board.set_apart = contrast(board.protocol, peers[0].protocol) if number > 1 else ""
    return boards, notices


def _by_protocol(records: Iterable[Record]) -> Iterable[tuple[dict[str, Any], list[tuple[dict[str, Any], Record]]]]:
    groups: dict[frozenset[Any], tuple[dict[str, Any], dict[int | None, list[Any]]]] = {}
    for record in records:
        protocol, own = divide(record)
        bn_batch = protocol.pop("bn_batch", None)
        groups.setdefault(frozenset(protocol.items()), (protocol, defaultdict(list)))[1][bn_batch].append((own, record))
    for protocol, by_bn_batch in groups.values():
        # A model without batch norm gives the same result at any such batch, so it joins the largest.
        if largest := max(filter(None, by_bn_batch), default=None):
            by_bn_batch[largest] += by_bn_batch.pop(None, [])
        yield from ((protocol | {"bn_batch": size}, runs) for size, runs in by_bn_batch.items())


def _board(protocol: dict[str, Any], runs: list[tuple[dict[str, Any], Record]], notices: list[str]) -> Board:
    rows: dict[frozenset[Any], Row] = {}
    # Of two runs with one seed the newer stands, and of two records of one checkpoint the one with the whole curve.
    runs = sorted(runs, key=lambda run: (_has_final_point(run[1]), run[1].created, run[1].path), reverse=True)
    for own, record in runs:
        row = rows.setdefault(frozenset(own.items()), Row(own, []))
        if counted := next((run for run in row.runs if run.seed == record.seed), None):
            notices.append(f"{record.path} is left out: it repeats {counted.path}, in settings and seed.")
        else:
            row.runs.append(record)
    for row in rows.values():
        row.runs.sort(key=lambda run: run.seed or 0)
    board = Board(protocol, sorted(rows.values(), key=lambda row: (-row.score.mean, row.first.path)))
    if board.first.training_is_known:
        for row, place in zip(board.rows, places([row.score for row in board.rows], board.images), strict=True):
            row.place = place
    _name_variants(board.rows)
    return board


def _has_final_point(record: Record) -> bool:
    line = record.curve.get(record.metric)
    return bool(line and record.protocol.get("steps") in line.steps[-1:])


def _name_variants(rows: Sequence[Row]) -> None:
    namesakes = defaultdict(list)
    for row in rows:
        origin = weights_name(row.first) if row.pretraining == NOT_STATED else row.pretraining
        namesakes[row.first.backbone, origin].append(row)
    mixed_precision = ["precision"] if len({row.first.precision for row in rows}) > 1 else []
    for group in namesakes.values():
        keys = list(dict.fromkeys([*varying([row.settings for row in group]), *mixed_precision]))
        names = {row.settings["weights"]: weights_name(row.first) for row in group}
        if len(set(names.values())) < len(names):  # files of one name
            names = {weights: f"weights {str(weights)[-8:]}" for weights in names}
        for number, row in enumerate(group, 1):
            words = {"weights": names[row.settings["weights"]], "precision": str(row.first.precision)}
            parts = [words.get(key) or f"{key.rpartition('.')[2]} {shown(row.settings.get(key))}" for key in keys]
            row.variant = ", ".join(parts[:_SETTINGS_NAMED] + [f"variant {number}"] * (len(parts) > _SETTINGS_NAMED))
