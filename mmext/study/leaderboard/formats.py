"""Tables as terminal text, Markdown and LaTeX, and rows as CSV. In each, a name stays text."""

import csv
import io
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from mmext.study.leaderboard.boards import Board
from mmext.study.leaderboard.pretraining import weights_name
from mmext.study.leaderboard.protocol import summary
from mmext.study.leaderboard.published import Quote, beside
from mmext.study.leaderboard.tables import Cell, Table

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`'-"},  # or they would join what precedes them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "\N{EN DASH}": "--",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_ACCENTS: dict[str, str] = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_LATEX_ROWS = 40  # what a page holds
_LATEX_OPENING = r"""% Written by mmext leaderboard. A table needs booktabs and graphicx to go in another document.
\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{graphicx}
\IfFileExists{booktabs.sty}{\usepackage{booktabs}}{\let\toprule\hline \let\midrule\hline \let\bottomrule\hline}
\begin{document}
"""


def printable(text: str) -> str:
    """Spell out line ends, terminal escapes and the like."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def terminal(tables: Sequence[Table], notices: Sequence[str] = ()) -> str:
    blocks: list[list[str]] = []
    for table in tables:
        grid = [list(map(printable, table.columns)), *([printable(str(cell)) for cell in row] for row in table.rows)]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        grid.insert(1, ["-" * width for width in widths])
        layouts = [f"{'>' if right else '<'}{width}" for right, width in zip(table.numeric, widths, strict=True)]
        lines = ["  ".join(map(format, row, layouts)).rstrip() for row in grid]
        notes = [
            textwrap.fill(printable(note), 120, break_long_words=False, break_on_hyphens=False) for note in table.notes
        ]
        blocks.append([printable(table.title), *notes, "", *lines])
    return "\n\n".join("\n".join(block) for block in (*blocks, list(map(printable, notices))) if block)


def markdown(tables: Sequence[Table], notices: Sequence[str]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = ["# Leaderboard"]
    for table in tables:
        lines += ["", f"## {_markdown(table.title)}", "", " ".join(map(_markdown, table.notes)), ""]
        lines += [line(list(map(_markdown, table.columns))), line(["--:" if n else "---" for n in table.numeric])]
        lines += [line([("**{}**" if c.best else "{}").format(_markdown(str(c))) for c in row]) for row in table.rows]
    if notices:
        lines += ["", "## Left out", "", *(f"- {_markdown(notice)}" for notice in notices)]
    return "\n".join(lines) + "\n"


def _markdown(text: str) -> str:
    entities = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", entities)


def latex(tables: Sequence[Table], notices: Sequence[str]) -> str:
    pieces = [(table, start) for table in tables for start in range(0, len(table.rows), _LATEX_ROWS)]
    lines = [_LATEX_OPENING]
    for number, (table, start) in enumerate(pieces, 1):
        caption = f"{table.title}, continued." if start else f"{table.title}. {' '.join(table.notes)}"
        lines += [
            r"\begin{table}[!htbp]",
            r"\centering",
            rf"\caption[]{{{_latex(caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in table.numeric)}}}",
            r"\toprule",
            " & ".join(map(_latex, table.columns)) + r" \\",
            r"\midrule",
            *(" & ".join(map(_latex_cell, row)) + r" \\" for row in table.rows[start : start + _LATEX_ROWS]),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            r"\clearpage" * (number % 12 == 0),  # LaTeX holds back only so many tables
        ]
    return "\n".join([*lines, *(f"% {printable(notice)}" for notice in notices), r"\end{document}", ""])


def _latex_cell(cell: Cell) -> str:
    text = _latex(cell.text).replace("-", "$-$") if (cell.value or 0) < 0 else _latex(cell.text)
    return (rf"\textbf{{{text}}}" if cell.best else text) + (f" ({_latex(cell.note)})" if cell.note else "")


def _latex(text: str) -> str:
    def spelled(match: re.Match[str]) -> str:
        if (character := match[0]) in _LATEX:
            return _LATEX[character]
        parts = unicodedata.normalize("NFD", character)
        if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
            return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
        return f"{{[}}U+{ord(character):04X}{{]}}"  # pdflatex stops at a character that its fonts lack

    return re.sub(r"[^A-Za-z0-9 .,:;()+=/!?@-]|(?<=-)-", spelled, unicodedata.normalize("NFC", printable(text)))


def spreadsheet(boards: Sequence[Board], quotes: Sequence[Quote]) -> str:
    """One line a row, with every score, unrounded."""
    lines = [*_measured_lines(boards), *map(_quoted_line, quotes)]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(column for line in lines for column in line)))
    writer.writerow({column: _inert(column) for column in writer.fieldnames})
    writer.writerows({column: _inert(value) for column, value in line.items()} for line in lines)
    return text.getvalue()


def _measured_lines(boards: Sequence[Board]) -> Iterator[dict[str, Any]]:
    for board in boards:
        protocol = summary(board.protocol)
        for row in board.rows:
            found = beside(board, row)
            yield {
                "kind": "generated" if row.first.generated_data else "measured",
                "table": board.title,
                "dataset": row.first.dataset,
                "head": row.first.head,
                "rank": row.place and row.place.rank,
                "tied": row.place and row.place.tied,
                "backbone": row.first.backbone,
                "variant": row.variant,
                "pretraining": row.pretraining,
                "weights": weights_name(row.first),
                "seeds": len(row.runs),
                "params_m": row.millions_of_parameters,
                "flops_g": row.gigaflops,
                "train_images_per_second": row.speed(board.hardware),
                "hardware": board.hardware,
                "quoted": found and found.score,
                "quoted_source": found and found.source,
                "gap": found and found.gap,
                "protocol": protocol,
                "set_apart_by": board.set_apart,
                "source": "; ".join(run.path for run in row.runs),
                **{
                    name + suffix: value
                    for name, score in row.scores.items()
                    for suffix, value in (("", score.mean), ("_std", score.spread))
                },
            }


def _quoted_line(quote: Quote) -> dict[str, Any]:
    return {
        "kind": "quoted",
        **{column: quote[column] for column in ("dataset", "head", "backbone", "pretraining", "params_m", "flops_g")},
        "protocol": ", ".join(filter(None, (quote["schedule"], quote["input"]))),
        "source": quote.source,
        **{metric: quote.score(metric) for metric in quote.lines},
    }


def _inert(value: Any) -> Any:
    """A spreadsheet takes a cell that starts so for a formula, and one with a leading apostrophe for text."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
