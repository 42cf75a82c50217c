"""The page: one file that holds its tables, data, styles and scripts."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

import mmext
from mmext.study.leaderboard.boards import Board, Row
from mmext.study.leaderboard.formats import printable
from mmext.study.leaderboard.pretraining import weights_name
from mmext.study.leaderboard.published import Quote, beside
from mmext.study.leaderboard.tables import QUOTED, Table, best_first, metric_name, quoted_metrics

Charts = dict[str, Any]
_TEMPLATES = Path(__file__).with_name("templates")


def page(sections: Sequence[tuple[Table, Charts | None]], notices: Sequence[str], runs: int) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    data = msgspec.json.encode([charts for _, charts in sections]).decode()
    return environment.from_string((_TEMPLATES / "page.html").read_text("utf-8")).render(
        sections=sections,
        notices=notices,
        runs=runs,
        quoted=QUOTED,
        version=mmext.__version__,
        data=Markup(data.replace("<", "\\u003c")),  # nothing in it can then end the script element
        style=Markup((_TEMPLATES / "page.css").read_text("utf-8")),
        scripts=[Markup(path.read_text("utf-8")) for path in (_plotly(), _TEMPLATES / "page.js")],
    )


def _plotly() -> Path:
    """Find the bundle that the plotly package ships, without the time that importing it takes."""
    spec = find_spec("plotly")
    if not (spec and spec.origin):
        raise ModuleNotFoundError("The leaderboard page needs the plotly package.", name="plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


def board_charts(board: Board) -> Charts:
    """Return what the page draws, with a point for each row of the board's table, in its order."""
    metric, points = board.first.metric, []
    classes = list(board.first.class_scores)
    several_sources = len({(row.first.backbone, row.variant) for row in board.rows}) < len(board.rows)
    for row in board.rows:
        found = beside(board, row)
        origin = row.pretraining.replace("none", "from scratch") if several_sources else ""
        origin = weights_name(row.first) if origin == "not stated" else origin
        points.append(
            {
                "name": printable(", ".join(filter(None, (row.first.backbone, origin, row.variant)))),
                "about": printable(f"Pretraining: {row.pretraining}"),
                "score": row.score.mean,
                "spread": row.score.spread,
                "costs": {
                    "flops": row.gigaflops,
                    "parameters": row.millions_of_parameters,
                    "speed": row.speed(board.hardware),
                },
                "quoted": found and _quoted_point(found.quote, found.score),
                "curves": {name: curve for name in ("loss", metric) if (curve := _mean_curve(row, name))},
                "classes": _mean_classes(row, classes),
            }
        )
    return {"metric": metric, "label": metric_name(metric), "classes": list(map(printable, classes)), "points": points}


def quoted_charts(quotes: Sequence[Quote]) -> Charts:
    metric = quoted_metrics(quotes)[0]
    points = [_quoted_point(quote, quote.score(metric)) for quote in best_first(quotes)]
    return {"label": f"{metric_name(metric)}, quoted", "quoted": True, "classes": [], "points": points}


def _quoted_point(quote: Quote, score: float | None) -> dict[str, Any]:
    return {
        "name": quote["backbone"],
        "about": f"Quoted: {quote['pretraining']}, {quote['schedule']}, {quote.source}",
        "score": score,
        "costs": {"flops": quote.number("flops_g"), "parameters": quote.number("params_m")},
    }


def _mean_curve(row: Row, name: str) -> dict[str, list[float]] | None:
    """Average the seeds at the steps that all of them have."""
    lines = [run.curve[name] for run in row.runs if name in run.curve]
    if len(lines) == 1:
        return {"steps": [*lines[0].steps], "mean": lines[0].values}
    values = defaultdict(list)
    for line in lines:
        for step, value in zip(line.steps, line.values, strict=True):
            values[step].append(value)
    shared = {step: seeds for step, seeds in sorted(values.items()) if len(seeds) == len(lines)}
    means = [round(sum(seeds) / len(lines), 5) for seeds in shared.values()]
    low, high = ([extreme(seeds) for seeds in shared.values()] for extreme in (min, max))
    return {"steps": [*shared], "mean": means, "low": low, "high": high} if shared else None


def _mean_classes(row: Row, classes: Sequence[str]) -> list[float | None]:
    by_class: Any = zip(*(map(run.class_scores.get, classes) for run in row.runs), strict=True)
    return [None if None in seeds else round(sum(seeds) / len(seeds), 3) for seeds in by_class]
