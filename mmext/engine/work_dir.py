"""Keep a work directory to one run and one job at a time."""

import errno
import fcntl
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmengine.logging import print_log

from mmext.errors import UserError

RECORD = "result.json"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold `folder` for this process. The kernel drops the lock when the process ends, however it ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".lock").open("a")
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another --work-dir.") from error
    with file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock, not inherited by loader workers
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise UserError(f"Another job is writing to {folder}. Choose another --work-dir.") from error
            print_log(f"{folder} cannot be locked ({error.strerror}). Give each job its own.", "current", 30)
        for leftover in folder.glob(".*.partial"):
            leftover.unlink()
        yield


def numbered_checkpoints(folder: Path, template: str = "iter_{}.pth") -> dict[int, Path]:
    """Return the periodic checkpoints by step, oldest first."""
    pattern = re.compile(r"(\d+)".join(map(re.escape, re.split(r"\{.*?\}", template))))
    matches = ((pattern.fullmatch(path.name), path) for path in folder.glob("*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def holds_training(folder: Path) -> bool:
    return (folder / "last_checkpoint").exists() or bool(numbered_checkpoints(folder))


def is_whole(checkpoint: Path) -> bool:
    """Verify the archive's checksums, which torch does not."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, ValueError):
        return False


def newest_whole_checkpoint(folder: Path, template: str) -> Path | None:
    """Damaged newer ones are renamed, so that rotation does not count them as good."""
    for path in reversed(numbered_checkpoints(folder, template).values()):
        if is_whole(path):
            return path
        print_log(f"{path} is cut off or damaged. It is set aside as {path.name}.damaged.", "current", 30)
        path.replace(f"{path}.damaged")
    return None


def folder_for_test(folder: Path, name: str, evaluation_id: str) -> Path:
    """Return `folder`, or a subfolder if it holds a training run or the record of another evaluation."""
    record = folder / RECORD
    try:
        vacant = not record.exists() or json.loads(record.read_bytes()).get("evaluation_id") == evaluation_id
    except (ValueError, AttributeError):
        vacant = False
    return folder if vacant and not holds_training(folder) else folder / f"test_{name}_{evaluation_id[:8]}"
