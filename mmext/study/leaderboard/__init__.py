"""From result records to tables and a page. Nothing here imports torch."""

from collections.abc import Sequence
from pathlib import Path

from mmext.errors import UserError
from mmext.files import replacing
from mmext.study.leaderboard import formats, tables
from mmext.study.leaderboard.boards import make_boards
from mmext.study.leaderboard.finding import find_records
from mmext.study.leaderboard.overall import rank_across_tasks
from mmext.study.leaderboard.page import board_charts, page, quoted_charts
from mmext.study.leaderboard.published import published, published_task
from mmext.study.leaderboard.record import Record

PAGE = "leaderboard.html"


def write_leaderboard(runs: Sequence[Path], out: Path) -> str:
    """Write leaderboard.md, .csv, .tex and .html into `out`, and return the table for a terminal.

    `runs` are records, or folders that hold records or stock work directories at any depth.
    """
    records, notices = find_records([Path(run) for run in runs])
    boards, repeats = make_boards(records)
    notices += repeats
    overall = [(tables.overall_table(one), None) for one in rank_across_tasks(boards)]
    sections = [*overall, *((tables.board_table(board), board_charts(board)) for board in boards)]
    measured = [table for table, _ in sections]

    # The page has every published table; the other files, those of the measured tasks.
    tasks = [task for task in published() if not boards or task in set(map(published_task, boards))]
    quoted = {task: tables.quoted_table(published()[task]) for task in dict.fromkeys([*tasks, *published()])}
    sections += [(table, quoted_charts(published()[task])) for task, table in quoted.items()]
    printed = measured + [quoted[task] for task in tasks]
    _write(
        Path(out),
        {
            "leaderboard.md": formats.markdown(printed, notices),
            "leaderboard.csv": formats.spreadsheet(boards, [quote for task in tasks for quote in published()[task]]),
            "leaderboard.tex": formats.latex(printed, notices),
            PAGE: page(sections, notices, sum(len(board.runs) for board in boards)),
        },
    )
    return formats.terminal(measured if runs else printed, notices)


def compare_classes(first: Path, second: Path) -> str:
    """Return the difference by class between two runs, for a terminal."""
    return formats.terminal([tables.class_difference(_one_record(first), _one_record(second))])


def _one_record(run: Path) -> Record:
    own = run / "result.json"  # a run's folder may hold its tests as well
    records, notices = find_records([own if own.is_file() else run])
    if len(records) != 1:
        cause = notices[0] if notices and not records else f"{run} holds {len(records)} runs."
        raise UserError(f"{cause} Name the folder or the result.json of one run.")
    return records[0]


def _write(out: Path, files: dict[str, str]) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with replacing(out / name, durable=False) as partial:
                partial.write_text(text, "utf-8", "backslashreplace", newline="")
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Choose another folder.") from error
