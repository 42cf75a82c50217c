"""`mmext leaderboard`."""

from argparse import Namespace
from pathlib import Path

from mmext.cli.options import AddVerb
from mmext.errors import UserError


def add_verbs(add: AddVerb) -> None:
    verb = add("leaderboard", leaderboard, "rank runs; write tables for a paper, and a page with charts")
    verb.add_argument(
        "runs",
        nargs="*",
        type=Path,
        metavar="RUNS",
        help="result.json files, or folders of runs or of stock work directories; none shows the published scores",
    )
    verb.add_argument("--out", type=Path, metavar="DIR", default="work_dirs/leaderboard", help="default: %(default)s")
    verb.add_argument("--by-class", action="store_true", help="only print the difference by class between two RUNS")


def leaderboard(args: Namespace) -> None:
    from mmext.study.leaderboard import compare_classes

    if not args.by_class:
        show_leaderboard(args.runs, args.out)
    elif len(args.runs) == 2:
        print(compare_classes(*args.runs))
    else:
        raise UserError(f"--by-class compares two runs, not {len(args.runs)}. Name the folder or record of each.")


def show_leaderboard(runs: list[Path], out: Path) -> None:
    from mmext.study.leaderboard import PAGE, write_leaderboard

    print(write_leaderboard(runs, out))
    print(f"\nTables: {out / 'leaderboard'}.md, .csv and .tex\nPage: {out / PAGE}")
