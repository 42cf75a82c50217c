"""Check cells in a short-lived process, so that the sweep holds neither torch nor a GPU while they run."""

import importlib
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


def _flags(cell: Cell) -> Flags:
    from mmengine.config import DictAction

    parser = ArgumentParser()
    parser.add_argument("cfg_options", nargs="*", action=DictAction)
    options = vars(parser.parse_args(cell.flags.get("cfg_options", [])))
    return Flags(**cell.flags | options, work_dir=str(cell.folder), resume=True)


def _problems_and_modules(cell: Cell, processes: int) -> tuple[list[str], list[str]]:
    from mmext.engine.checking import check
    from mmext.engine.own_code import is_own

    before = set(sys.modules)
    problems = check(_flags(cell), processes, quick=True)
    files = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in sys.modules.keys() - before)
    return problems, [file for file in files if file and is_own(Path(file))]


def _weights_and_labels(cell: Cell, processes: int) -> list[str]:
    from mmengine.config import Config
    from mmengine.registry import DATASETS

    from mmext.data.base import Split
    from mmext.engine.config import configure_training, datasets_of, read_config

    cfg = read_config(cell.flags["config"])
    configure_training(cfg, _flags(cell), processes)
    start = cfg.model.backbone.get("init_cfg")
    unflagged = isinstance(start, dict) and "pretrained" not in cell.flags  # the flag's file may move
    paths = [cfg.get("load_from") or (unflagged and start.get("checkpoint"))]
    for settings in datasets_of(Config({name: cfg.get(name) for name in ("train_dataloader", "val_dataloader")})):
        kind = DATASETS.get(settings["type"]) if isinstance(settings["type"], str) else settings["type"]
        if cfg.task != "pretraining" and isinstance(kind, type) and issubclass(kind, Split):
            split = DATASETS.build({**settings, "pipeline": [], "needs_images": False, "lazy_init": True})
            paths += [split.root / path for path in split.expected_paths()]
    return [os.path.expanduser(path) for path in paths if path]


def _vetted(cell: Cell, processes: int) -> tuple[list[str], list[str]]:
    """Return the cell's problems, and the files that it reads besides those that the study names."""
    importlib.import_module("mmext.engine.checking")  # once, for all the forks

    def afresh(look: Callable[[Cell, int], Any]) -> Any:
        """As in a run, no other cell's modules are loaded or registered."""
        with process_aside(cell.home) as aside:
            return aside(look, cell, processes)

    problems, modules = afresh(_problems_and_modules)
    files = [] if problems else [*modules, *afresh(_weights_and_labels)]
    return problems, sorted({file.removeprefix(f"{cell.home}{os.sep}") for file in files})


def vet(cells: Sequence[Cell], processes: int, aside: Aside) -> list[str]:
    """Fill in the cells' `inputs`. Return each problem once, with the cells that have it."""
    pairs: dict[str, list[Cell]] = {}
    # One seed stands for all: one that has yet to load its weights, if there is any.
    for cell in sorted(cells, key=lambda cell: holds_training(cell.folder)):
        pairs.setdefault(cell.name.rpartition("/")[0], []).append(cell)
    found: dict[str, list[str]] = {}
    for number, (name, seeds) in enumerate(pairs.items(), 1):
        print(f"Checking {name} ({number} of {len(pairs)})", flush=True)
        problems, inputs = aside(_vetted, seeds[0], processes)
        for cell in seeds:
            cell.inputs[:] = inputs
        for problem in problems:
            found.setdefault(problem, []).append(name)
    return [f"{some(names, 4)}:\n  {problem}" for problem, names in found.items()]
