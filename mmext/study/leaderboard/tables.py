"""The tables that every format shows, as plain text and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mmext.errors import UserError
from mmext.study.leaderboard.boards import GENERATED, Board, Row
from mmext.study.leaderboard.overall import Overall
from mmext.study.leaderboard.pretraining import NOT_STATED, weights_name
from mmext.study.leaderboard.protocol import contrast, divide, shown, summary
from mmext.study.leaderboard.published import Beside, Quote, beside
from mmext.study.leaderboard.ranking import Place, Sample, pooled_spread
from mmext.study.leaderboard.record import SHOWN, Record

QUOTED = " (quoted)"
_QUOTED_METRICS = ("mIoU_ss", "mIoU_ms", "box_AP", "mask_AP", "voc_AP", "voc_AP50", "voc_AP75")
_METRIC_NAMES = {"mIoU_ss": "mIoU", "mIoU_ms": "mIoU, multi-scale"}


class Cell(NamedTuple):
    text: str = "\N{EN DASH}"
    value: float | None = None  # what the page sorts by; a column with values is set flush right
    note: str = ""
    detail: str = ""  # a note for which only the page has room
    best: bool = False

    def __str__(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass
class Table:
    title: str
    kind: str  # "measured", "generated" or "quoted"
    notes: list[str]
    columns: list[str]
    rows: list[list[Cell]]

    def __post_init__(self) -> None:
        """Drop the columns that no row fills."""
        kept = [i for i in range(len(self.columns)) if any(row[i] != Cell() for row in self.rows)]
        self.columns, self.rows = [self.columns[i] for i in kept], [[row[i] for i in kept] for row in self.rows]
        self.numeric = [any(row[i].value is not None for row in self.rows) for i in range(len(kept))]


def metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric) or metric.replace("voc_", "").replace("_", " ")


def board_table(board: Board) -> Table:
    metrics, rows = SHOWN[board.first.metric], []
    counterparts = [beside(board, row) for row in board.rows]
    for row, counterpart in zip(board.rows, counterparts, strict=True):
        leads = bool(row.place and row.place.rank == 1 and len(board.rows) > 1)
        seeds = sum(run.seed is not None for run in row.runs)
        rows.append(
            [
                _place(row.place),
                *_entrant(row, row.variant),
                *(_score(row.scores.get(name), leads and name == metrics[0]) for name in metrics),
                Cell(str(seeds), seeds) if seeds else Cell(),
                *_beside(counterpart),
                *map(_amount, (row.millions_of_parameters, row.gigaflops, row.speed(board.hardware))),
            ]
        )
    names = list(map(metric_name, metrics))
    columns = ["Rank", "Backbone", "Pretraining", *names, "Seeds", f"Quoted {names[0]}", "Gap"]
    columns += ["Params (M)", "FLOPs (G)", "Train img/s"]
    notes = _notes(board)
    if sources := sorted({found.source for found in counterparts if found}):
        notes.append(f"Quoted from {'; '.join(sources)}. A gap is shown only under the source's protocol.")
    return Table(board.title, _kind(board), notes, columns, rows)


def _notes(board: Board) -> list[str]:
    notes = [("Not the full recipe: " if board.is_shortened else "") + summary(board.protocol)]
    if board.set_apart:
        notes.append(f"Set apart from protocol 1 by: {board.set_apart}.")
    spread, freedom = pooled_spread([row.score for row in board.rows], board.images)
    if not board.first.training_is_known:
        notes.append("Not ranked, since nothing says how these weights were trained.")
    elif freedom:
        notes.append("Mean ± standard deviation over seeds; = marks a gap within their noise, at 95%.")
    elif len(board.rows) > 1:
        notes.append(f"One seed each: the noise is unmeasured. = marks a tie at an assumed spread of {spread:.2g}.")
    sizes = {count.input_size for run in board.runs if (count := run.cost.multiply_accumulates)}
    costs = [f"FLOPs are multiply-accumulates at {shown(size)}." for size in sorted(sizes)]
    costs += [f"Speed is on {board.hardware}."] if board.hardware else []
    return notes + [" ".join(costs)] * bool(costs)


def overall_table(overall: Overall) -> Table:
    first, rows = overall.boards[0], []
    for entrant in overall.entrants:
        tasks = [_score(row.score if row else None) for row in entrant.rows]
        for index, place in enumerate(entrant.places):
            tasks[index] = tasks[index]._replace(note=f"rank {place}", best=place.rank == 1)
        mean = Cell() if entrant.mean_rank is None else Cell(f"{entrant.mean_rank:.2f}", entrant.mean_rank)
        variant = "; ".join(dict.fromkeys(row.variant for row in entrant.rows if row and row.variant))
        rows.append([_place(overall.place(entrant)), *_entrant(entrant.row, variant), mean, *tasks])
    title = "Across tasks" + ", off the full schedules" * first.is_shortened
    title += GENERATED * first.first.generated_data
    columns = [f"{board.title.replace(GENERATED, '')}: {metric_name(board.first.metric)}" for board in overall.boards]
    note = "By the mean rank among the backbones that ran every one of these tasks. Ties count as the better rank."
    return Table(title, _kind(first), [note], ["Rank", "Backbone", "Pretraining", "Mean rank", *columns], rows)


def quoted_metrics(quotes: Sequence[Quote]) -> list[str]:
    return [metric for metric in _QUOTED_METRICS if any(metric in quote.lines for quote in quotes)]


def best_first(quotes: Sequence[Quote]) -> list[Quote]:
    metric = quoted_metrics(quotes)[0]
    return sorted(quotes, key=lambda quote: -(quote.score(metric) or 0))


def quoted_table(quotes: Sequence[Quote]) -> Table:
    metrics = quoted_metrics(quotes)
    rows = [
        [
            *(Cell(quote[name] or Cell().text) for name in ("backbone", "pretraining", "schedule", "input")),
            *(Cell(quote.lines[m]["value"], quote.score(m)) if m in quote.lines else Cell() for m in metrics),
            *(Cell(quote[name], quote.number(name)) if quote[name] else Cell() for name in ("params_m", "flops_g")),
            Cell(quote.source),
        ]
        for quote in best_first(quotes)
    ]
    columns = ["Backbone", "Pretraining", "Schedule", "Input", *map(metric_name, metrics), "Params (M)", "FLOPs (G)"]
    title = f"{quotes[0]['dataset']}, {quotes[0]['head'] or 'detector not stated'}{QUOTED}"
    note = "Quoted from the sources named, not measured here. Their recipes differ, so these rows are not ranked."
    return Table(title, "quoted", [note], [*columns, "Source"], rows)


def class_difference(first: Record, second: Record) -> Table:
    """List the classes from the first run's largest lead to its largest loss."""
    if lacking := [run for run in (first, second) if not run.class_scores]:
        raise UserError(f"{lacking[0].path} has no scores by class. Score its checkpoint with `mmext test`.")
    ours, theirs = first.class_scores, second.class_scores
    if first.metric != second.metric or ours.keys() != theirs.keys():
        raise UserError(f"{first.path} and {second.path} score other classes or tasks. Name two runs of one task.")
    pairs = [(name, a, b) for name, a in ours.items() if a is not None and (b := theirs[name]) is not None]
    rows = [
        [Cell(name), Cell(f"{a:.2f}", a), Cell(f"{b:.2f}", b), Cell(f"{a - b:+.2f}", a - b)]
        for name, a, b in sorted(pairs, key=lambda pair: pair[2] - pair[1])
    ]
    notes = [f"{side}: {run.backbone}, {run.path}" for side, run in (("A", first), ("B", second))]
    protocols = [divide(run)[0] for run in (first, second)]
    if not all("bn_batch" in protocol for protocol in protocols):  # a model without batch norm suits any
        protocols = [protocol | {"bn_batch": None} for protocol in protocols]
    if apart := contrast(*protocols):
        notes.append(f"Their protocols differ: {apart}.")
    if undefined := len(ours) - len(pairs):
        notes.append(f"{undefined} classes have no score in one run or both.")
    title = f"{metric_name(first.metric).replace('mIoU', 'IoU')} by class"
    return Table(title, "measured", notes, ["Class", "A", "B", "A - B"], rows)


def _kind(board: Board) -> str:
    return "generated" if board.first.generated_data else "measured"


def _entrant(row: Row, variant: str) -> list[Cell]:
    weights = weights_name(row.first)
    note = weights if row.pretraining == NOT_STATED else ""
    return [Cell(row.first.backbone, note=variant), Cell(row.pretraining, note=note, detail=weights)]


def _place(place: Place | None) -> Cell:
    return Cell(str(place), place.rank) if place else Cell()


def _score(sample: Sample | None, best: bool = False) -> Cell:
    if sample is None:
        return Cell()
    spread = "" if sample.spread is None else f" ± {sample.spread:.2f}"
    return Cell(f"{sample.mean:.2f}{spread}", sample.mean, best=best)


def _beside(found: Beside | None) -> list[Cell]:
    if found is None:
        return [Cell(), Cell()]
    gap = Cell(note=found.unlike) if found.gap is None else Cell(f"{found.gap:+.2f}", found.gap)
    return [Cell(str(found.score), found.score, detail=found.source), gap]


def _amount(value: float | None) -> Cell:
    if not value:
        return Cell()
    return Cell(f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:#.3g}", value)
