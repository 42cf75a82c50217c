"""Where the shipped configs lie, and how files are written and identified."""

import difflib
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmext.errors import UserError

_PACKAGE = Path(__file__).parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
BACKBONES = CONFIGS / "_base_" / "backbones"


def shipped_configs() -> dict[str, Path]:
    """Return the runnable configs by their path under configs/, less the suffix."""
    paths = [path for folder in ("", "papers", "examples") for path in sorted((CONFIGS / folder).glob("*.py"))]
    return {
        path.relative_to(CONFIGS).with_suffix("").as_posix(): path
        for path in paths
        if not path.stem.endswith("_backbone")
    }


def shipped_backbones() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BACKBONES.glob("*.py")) if path.stem != "timm"}


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONFIGS / "studies").glob("*.toml"))}


def find_config(name: str, folder: Path = Path()) -> Path:
    """`name` is a path from `folder`, or a shipped config's name with or without its own folder."""
    if (folder / name).is_file():
        return folder / name
    shipped = shipped_configs()
    names = {path.stem: path for path in reversed(shipped.values())} | shipped
    bare = name.removesuffix(".py").removeprefix("configs/")
    if bare not in names:
        close = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(bare, names, n=1))
        raise UserError(f"{name} is neither a file nor a shipped config.{close} `mmext list` shows them all.")
    return names[bare]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` only once it is whole and, if `durable`, on disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        if durable:
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
