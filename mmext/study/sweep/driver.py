"""Check a study's cells, run those that are not done, and rank the results."""

import shlex
import shutil
import signal
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmext.engine.submission import Resources
from mmext.engine.work_dir import RECORD, is_locked, locked
from mmext.errors import STOP_SIGNALS, Interrupted, Stop, UserError, some
from mmext.study.sweep.launchers import Local, Slurm
from mmext.study.sweep.plan import Cell, Study
from mmext.study.sweep.state import LOG, TICKET, State, adopt_settings, survey
from mmext.study.sweep.vetting import process_aside, vet, visible_gpus

_STARTABLE = ("new", "stopped", "failed")


@dataclass
class Options:
    slurm: Resources | None = None
    gpus: int | None = None  # of a local cell
    jobs: int | None = None
    changed: str | None = None  # redo or keep
    detach: bool = False


def status(study: Study, states: Mapping[Cell, State]) -> str:
    width = max(len(cell.name) for cell in states)
    ordered = sorted(states.items(), key=lambda item: item[0].labels[:2])
    rows = (f"{cell.name:{width}}  {state.name:7}  {state.detail}".rstrip() for cell, state in ordered)
    counts = ", ".join(f"{count} {name}" for name, count in Counter(state.name for _, state in ordered).items())
    return "\n".join([*rows, f"\n{counts}, in {study.work_dir}"])


def dry_run(study: Study, cells: Sequence[Cell], options: Options) -> str:
    states = survey(cells)
    due = _due(states, options)
    commands = [shlex.join(["mmext", "train", *cell.arguments, "--resume"]) for cell in due]
    heading = f"Once checked, these would run from {study.home}:" if due else "Nothing would be started."
    return "\n\n".join(filter(None, (status(study, states), _refusal(states, options), heading, "\n".join(commands))))


def check_only(study: Study, cells: Sequence[Cell], options: Options) -> None:
    _checked_launcher(study, cells, options)
    print("Every cell passed its check.")


def sweep(study: Study, cells: Sequence[Cell], options: Options) -> None:
    if is_locked(study.work_dir):
        raise UserError(f"Another sweep is at work in {study.work_dir}. Follow it with --status, or end it first.")
    with locked(study.work_dir), _signals_interrupt():
        states = survey(cells)
        if refusal := _refusal(states, options):
            raise UserError(refusal)
        changed = [cell for cell in cells if states[cell].name == "changed"]
        due = _due(states, options)
        launcher = _checked_launcher(study, [*due, *changed], options)
        if options.changed == "redo":
            _set_aside(changed, study.work_dir)
        else:
            for cell in changed:
                adopt_settings(cell)
        _run(study, due, launcher, options.detach, [cell for cell in cells if states[cell].active])
        _conclude(study, cells)


def _due(states: Mapping[Cell, State], options: Options) -> list[Cell]:
    """A cell that runs outside Slurm may be saving after its sweep was killed, and is then taken up again."""
    return [
        cell
        for cell, state in states.items()
        if state.name in _STARTABLE
        or (state.name == "running" and not state.job)
        or (state.name == "changed" and options.changed == "redo")
        or (state.name == "changed" and options.changed == "keep" and not (cell.folder / RECORD).exists())
    ]


def _refusal(states: Mapping[Cell, State], options: Options) -> str | None:
    if unknown := [cell for cell, state in states.items() if state.name == "unknown"]:
        return (
            f"Cannot tell whether {some(cell.name for cell in unknown)} is still in Slurm's queue. "
            f"{states[unknown[0]].detail}\nIf the job is gone, remove `job` from the cell's {TICKET}."
        )
    changed = [f"  {cell.name}: {state.detail}" for cell, state in states.items() if state.name == "changed"]
    if changed and not options.changed:
        return "\n".join(
            [
                f"The study has changed since {len(changed)} of its cells ran:",
                *changed[:8],
                "Undo the change; or pass --changed redo to set those runs aside and start anew; "
                "or --changed keep if it cannot affect their results.",
            ]
        )
    return None


def _checked_launcher(study: Study, cells: Sequence[Cell], options: Options) -> Local | Slurm:
    with process_aside(study.home) as aside:
        launcher: Local | Slurm
        if options.slurm:
            launcher = Slurm(options.slurm, options.jobs)
        else:
            launcher = Local(aside(visible_gpus) if cells else 0, options.gpus, options.jobs)
        if problems := vet(cells, launcher.processes, aside):
            cure = "Mend the study, where a flag such as --data-root is the key data_root; or use --skip or --only."
            raise UserError("\n\n".join(filter(None, ("No cell was started.", *problems, cure, study.note))))
    return launcher


def _set_aside(cells: Sequence[Cell], work_dir: Path) -> None:
    attic = work_dir / ".superseded" / time.strftime("%Y%m%d_%H%M%S")  # hidden, so that no leaderboard counts them
    for cell in cells:
        try:
            (attic / cell.name).mkdir(parents=True)
            for entry in sorted(cell.folder.iterdir(), key=lambda entry: entry.name == TICKET):
                shutil.move(entry, attic / cell.name)
        except OSError as error:
            raise UserError(f"Cannot move {cell.folder} to {attic}: {error}. Move it away yourself.") from error
        print(f"Moved the earlier {cell.name} to {attic / cell.name}")


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    def interrupt(number: int, _frame: Any) -> None:
        raise Interrupted(f"Stopped by {signal.Signals(number).name}. The same command continues the study.")

    previous = {number: signal.signal(number, interrupt) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _announce(cell: Cell, state: State) -> None:
    print(f"{time.strftime('%H:%M:%S')}  {cell.name}  {state.name}  {state.detail}".rstrip(), flush=True)


def _run(study: Study, due: Sequence[Cell], launcher: Local | Slurm, detach: bool, awaited: Sequence[Cell]) -> None:
    """Start each of `due` at most once, and wait for those and for the `awaited`."""
    waiting, wanted = list(due), {*due, *awaited}
    active = {cell: state for cell, state in survey(study.cells).items() if state.active}  # others hold devices too
    for cell, state in active.items():
        _announce(cell, state)
    try:
        while True:
            for cell in [cell for cell in waiting if cell not in active]:
                if (state := survey([cell])[cell]).active:
                    active[cell] = state
                    continue
                if state.name in _STARTABLE:
                    if not (started := launcher.start(cell, active.values())):
                        break
                    active[cell] = started
                    _announce(cell, started)
                waiting.remove(cell)
            if not waiting and (detach or wanted.isdisjoint(active)):
                return
            while all(state.active for state in active.values()):  # only an end makes room
                launcher.wait()
                for cell, state in survey(list(active)).items():
                    if state.name != active[cell].name:
                        _announce(cell, state)
                    active[cell] = state
            active = {cell: state for cell, state in active.items() if state.active}
    finally:
        launcher.leave(active.values())


def _conclude(study: Study, cells: Sequence[Cell]) -> None:
    states = survey(study.cells)
    print(f"\n{status(study, states)}")
    if done := [cell.folder / RECORD for cell, state in states.items() if state.name == "done"]:
        from mmext.study.leaderboard import PAGE, write_leaderboard

        out = study.work_dir / "leaderboard"
        print(f"\n{write_leaderboard(done, out)}")
        print(f"\nLeaderboard: {out / PAGE}")
    if broken := [cell for cell in cells if not (states[cell].active or states[cell].name == "done")]:
        raise Stop(
            f"{len(broken)} of {len(cells)} cells did not finish: {some(cell.name for cell in broken)}. "
            f"Each has its {LOG}. The same command tries them again."
        )
