"""Check cells in a short-lived process, so that the sweep holds neither torch nor a GPU while they run."""

import multiprocessing
import os
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmext.engine.flags import Flags
from mmext.engine.work_dir import holds_training
from mmext.errors import Stop, some
from mmext.study.sweep.launchers import end_with_parent
from mmext.study.sweep.plan import Cell

# Calls a function with its arguments in the other process.
Aside = Callable[..., Any]


def _enter(home: Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with_parent()
    os.chdir(home)
    sys.path.insert(0, str(home))  # as `python -m mmext` does for a cell


@contextmanager
def process_aside(home: Path) -> Iterator[Aside]:
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _enter, (home,)) as pool:
            yield lambda *call: pool.submit(*call).result()
    except BrokenExecutor as error:
        raise Stop("The check was killed, perhaps for lack of memory. No cell was started.") from error


def visible_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def _problems(cell: Cell, processes: int) -> list[str]:
    from mmengine.config import DictAction

    from mmext.engine.checking import check

    parser = ArgumentParser()
    parser.add_argument("cfg_options", nargs="*", action=DictAction)
    options = vars(parser.parse_args(cell.flags.get("cfg_options", [])))
    return check(Flags(**cell.flags | options, work_dir=str(cell.folder), resume=True), processes, quick=True)


def report_problems(cells: Sequence[Cell], processes: int, aside: Aside) -> list[str]:
    """Return each problem once, with the cells that have it."""
    pairs: dict[str, Cell] = {}
    # One seed stands for all: one that has yet to load its weights, if there is any.
    for cell in sorted(cells, key=lambda cell: holds_training(cell.folder)):
        pairs.setdefault(cell.name.rpartition("/")[0], cell)
    found: dict[str, list[str]] = {}
    for number, (name, cell) in enumerate(pairs.items(), 1):
        print(f"Checking {name} ({number} of {len(pairs)})", flush=True)
        for problem in aside(_problems, cell, processes):
            found.setdefault(problem, []).append(name)
    return [f"{some(names, 4)}:\n  {problem}" for problem, names in found.items()]
