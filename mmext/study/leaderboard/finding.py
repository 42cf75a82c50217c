"""Find the runs under the paths that a user names, each once."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmext.engine.work_dir import RECORD
from mmext.errors import UserError
from mmext.study.leaderboard.record import Record, Unusable, read_record
from mmext.study.leaderboard.stock import import_run

_SESSION = re.compile(r"\d{8}_\d{6}")  # mmengine's folder for one start of a run


def find_records(paths: Sequence[Path]) -> tuple[list[Record], list[str]]:
    """Return the usable records, and a line on each run that is left out."""
    if missing := [path for path in paths if not path.exists()]:
        raise UserError(f"{missing[0]} does not exist. Name {RECORD} files, or folders that hold runs at any depth.")
    records, seen = [], set()
    notices: list[str] = []
    for path in paths:
        found = list(_runs_under(path, notices)) if path.is_dir() else [path]
        if not found:
            notices.append(f"{path} holds no run.")
        for run in found:
            if (real := os.path.realpath(run)) not in seen:
                seen.add(real)
                try:
                    records.append(import_run(run) if run.is_dir() else read_record(run))
                except Unusable as reason:
                    notices.append(f"{run} is left out: {reason}.")
    return records, notices


def _runs_under(root: Path, notices: list[str]) -> Iterator[Path]:
    """Yield records, and the session folders of work directories that have none."""
    visited = set()

    def unreadable(error: OSError) -> None:
        notices.append(f"{error.filename} is left out: it cannot be read: {error.strerror}.")

    for parent, folders, files in os.walk(root, onerror=unreadable, followlinks=True):
        status = os.stat(parent)
        if (identity := (status.st_dev, status.st_ino)) in visited:  # a link can lead in a circle
            folders.clear()
            continue
        visited.add(identity)
        sessions = sorted(
            name for name in folders if _SESSION.fullmatch(name) and os.path.isdir(f"{parent}/{name}/vis_data")
        )
        if RECORD in files:
            yield Path(parent, RECORD)
        elif ".lock" in files and sessions:  # only mmext locks its work directories
            notices.append(f"{parent} is left out: it has no {RECORD} yet.")
        else:
            yield from (Path(parent, name) for name in sessions)
        outputs = {*sessions, "predictions", "overlays"} if sessions or RECORD in files else ()
        folders[:] = sorted(name for name in folders if name not in outputs and not name.startswith("."))
