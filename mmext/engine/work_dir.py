"""Keep a work directory to one run and one job at a time."""

import errno
import fcntl
import json
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmext.errors import UserError

RECORD, SCHEMA = "result.json", 1
_LOCK = ".lock"
_HELD = (errno.EACCES, errno.EAGAIN)


def _warn(message: str) -> None:
    from mmengine.logging import print_log  # it imports torch, which a sweep does without

    print_log(message, "current", logging.WARNING)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold `folder` for this process. The kernel drops the lock when the process ends, however it ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / _LOCK).open("a")
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another --work-dir.") from error
    with file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock, not inherited by loader workers
        except OSError as error:
            if error.errno in _HELD:
                raise UserError(f"Another job is writing to {folder}. Choose another --work-dir.") from error
            _warn(f"{folder} cannot be locked ({error.strerror}). Give each job its own.")
        for leftover in folder.glob(".*.partial"):
            leftover.unlink()
        yield


def is_locked(folder: Path) -> bool:
    """Whether another process holds `folder`. Asking takes no lock, but would drop this process's own."""
    try:
        file = (folder / _LOCK).open("rb")
    except OSError:
        return False
    with file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            return error.errno in _HELD
    return False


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
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        return False
    except OSError as error:
        if error.errno == errno.EINVAL:  # a damaged offset; any other cause says nothing about the file
            return False
        raise UserError(f"Cannot read {checkpoint}: {error.strerror}. Make it readable.") from error


def newest_whole_checkpoint(folder: Path, template: str, set_aside: bool) -> Path | None:
    """`set_aside` renames damaged newer ones, so that rotation does not count them as good."""
    for path in reversed(numbered_checkpoints(folder, template).values()):
        if is_whole(path):
            return path
        if set_aside:
            _warn(f"{path} is cut off or damaged. It is set aside as {path.name}.damaged.")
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
