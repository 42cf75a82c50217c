"""Where each cell stands, read from its folder and from whatever runs it. A sweep keeps no state elsewhere."""

import json
import os
import signal
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from mmext.engine.submission import queued_jobs
from mmext.engine.work_dir import RECORD, is_locked, numbered_checkpoints
from mmext.errors import STOP_SIGNALS, Interrupted, UserError
from mmext.files import replacing
from mmext.study.sweep.plan import Cell
from mmext.study.sweep.settings import Reader

TICKET, LOG, EXIT_STATUS, _PROCESS = "cell.json", "output.log", ".exit_status", ".process"
_HEADLINES = ("mIoU", "box_AP", "mask_AP", "voc_AP50")
_STOPPED = {Interrupted.status, *(-number for number in STOP_SIGNALS)}


@dataclass
class State:
    name: str  # new, queued, running, unknown, stopped, failed, changed or done
    detail: str = ""
    job: str | None = None  # Slurm's id
    slot: list[str] = field(default_factory=list)  # the devices that it holds on this machine

    @property
    def active(self) -> bool:
        return self.name in ("queued", "running", "unknown")


def _stored(path: Path, key: str) -> dict[str, Any]:
    """Return nothing for a file that is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
        return content if isinstance(content[key], dict) else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _ticket(cell: Cell) -> dict[str, Any]:
    return _stored(cell.folder / TICKET, "settings")


def _update_ticket(cell: Cell, **content: Any) -> None:
    content = _ticket(cell) | content
    with replacing(cell.folder / TICKET) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n")


def adopt_settings(cell: Cell) -> None:
    """Declare that the checked cell's folder belongs to the study as it is now."""
    reader, stored = Reader(), _ticket(cell).get("hashes", {})
    settings = reader.settings(cell, cell.inputs, stored)
    _update_ticket(cell, schema=1, settings=settings, inputs=cell.inputs, hashes=stored | reader.hashes)


def prepare(cell: Cell, job_name: str | None = None) -> None:
    """Called before a start. A job is found by its name, so it is never lost between sbatch and a later write."""
    cell.folder.mkdir(parents=True, exist_ok=True)
    adopt_settings(cell)
    (cell.folder / EXIT_STATUS).unlink(missing_ok=True)
    with (cell.folder / LOG).open("ab") as log:
        _update_ticket(cell, log_start=log.tell(), job=job_name and [os.getuid(), job_name])


def note_process(cell: Cell, pid: int, slot: list[str]) -> None:
    """The process locks its folder only after seconds of imports."""
    process = {"host": socket.gethostname(), "pid": pid, "born": psutil.Process(pid).create_time(), "slot": slot}
    (cell.folder / _PROCESS).write_text(json.dumps({"process": process}))


def survey(cells: Sequence[Cell]) -> dict[Cell, State]:
    reader, states = Reader(), {}
    queues: dict[int, Any] = {}
    for cell in cells:
        ticket = _ticket(cell)
        # In this order, a run that ends meanwhile has left its files before they are read.
        states[cell] = _in_queue(cell, ticket, queues) or _in_progress(cell) or _at_rest(cell, ticket, reader)
    return states


def _saved(cell: Cell) -> str:
    return "".join(f"saved at step {step}" for step in list(numbered_checkpoints(cell.folder))[-1:])


def _in_queue(cell: Cell, ticket: dict[str, Any], queues: dict[int, Any]) -> State | None:
    if not ticket.get("job") or _stored(cell.folder / RECORD, "metrics"):
        return None
    user, name = ticket["job"]
    if user not in queues:
        try:
            queues[user] = queued_jobs(user)
        except UserError as error:
            queues[user] = State("unknown", " ".join(str(error).split()))
    if isinstance(queues[user], State):
        return queues[user] if _exit_status(cell) in (None, *_STOPPED) else None
    if name not in queues[user]:
        return None
    job, phase = queues[user][name]
    detail = ", ".join(filter(None, (f"job {job}", _saved(cell))))
    return State("running" if phase in ("RUNNING", "COMPLETING") else "queued", detail, job)


def _in_progress(cell: Cell) -> State | None:
    process = _stored(cell.folder / _PROCESS, "process").get("process")
    if process and process["host"] == socket.gethostname() and _is_alive(process["pid"], process["born"]):
        return State("running", _saved(cell), slot=process["slot"])
    return State("running", _saved(cell)) if is_locked(cell.folder) else None


def _is_alive(pid: int, born: float) -> bool:
    try:
        process = psutil.Process(pid)
        # The sweep's own child counts until it has collected the exit status.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.ppid() != os.getpid()
        return not ended and abs(process.create_time() - born) < 2
    except psutil.Error:
        return False


def _at_rest(cell: Cell, ticket: dict[str, Any], reader: Reader) -> State:
    saved = _saved(cell)  # listing the folder first also refreshes a network file system's view of it
    if saved or (cell.folder / RECORD).exists() or any(cell.folder.glob("*.pth")):
        if not ticket:
            return State("changed", f"it holds a run, but no readable {TICKET} says of what")
        then, now = ticket["settings"], reader.settings(cell, ticket.get("inputs", []), ticket.get("hashes", {}))
        if keys := [key for key in then | now if then.get(key) != now.get(key)]:
            changes = (f"{key} was {then.get(key, 'unset')}, is now {now.get(key, 'unset')}" for key in keys)
            return State("changed", "; ".join(changes))
    if record := _stored(cell.folder / RECORD, "metrics"):
        scores = {name: record["metrics"].get(name) for name in _HEADLINES}
        return State("done", "  ".join(f"{name} {v:.2f}" for name, v in scores.items() if isinstance(v, int | float)))
    status = _exit_status(cell)
    if status == 0:
        return State("failed", f"{RECORD} is missing or damaged")
    if status is None or status in _STOPPED:
        return State("stopped" if saved or status else "new", saved)
    return State("failed", _cause(cell, status, ticket.get("log_start", 0)))


def _exit_status(cell: Cell) -> int | None:
    try:
        return int((cell.folder / EXIT_STATUS).read_bytes())
    except (OSError, ValueError):
        return None


def _cause(cell: Cell, status: int, log_start: int) -> str:
    if status < 0:
        return f"killed: {signal.strsignal(-status)}"
    lines = []
    if (cell.folder / LOG).is_file():
        with (cell.folder / LOG).open("rb") as log:
            log.seek(max(log_start, log.seek(0, os.SEEK_END) - 2**16))
            lines = log.read().decode(errors="replace").splitlines()
    messages = [line.partition("mmext train: ")[2] for line in lines if "mmext train: " in line]
    errors = [line for line in lines if "Error: " in line] or [line for line in lines if "error: " in line]
    return (messages or errors or [f"exit status {status}"])[-1].strip()
