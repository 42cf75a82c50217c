"""Find the images that a command line names, and keep outputs off files that exist."""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mmext.data.folders import IMAGE_SUFFIXES, walk_files
from mmext.errors import UserError, some


def find_images(sources: Sequence[str]) -> dict[str, str]:
    """Return the images in these files and folders, each under a name of its own.

    A name is the path from the folder that holds them all, less its suffix unless only that tells two apart.
    """
    paths, folders = set(), []
    for source in map(os.path.abspath, sources):
        is_folder = os.path.isdir(source)
        found = [path for _, path in walk_files(Path(source), IMAGE_SUFFIXES)] if is_folder else [source]
        if not (found and os.path.exists(source)):
            raise UserError(f"There is no image at {source}. Give files, or folders of {', '.join(IMAGE_SUFFIXES)}.")
        paths.update(found)
        folders.append(source if is_folder else os.path.dirname(source))
    root = os.path.commonpath(folders)
    parts = {path: os.path.splitext(os.path.relpath(path, root)) for path in sorted(paths)}
    uses = Counter(stem for stem, _ in parts.values())
    images: dict[str, str] = {}
    for path, (stem, suffix) in parts.items():
        if (other := images.setdefault(stem if uses[stem] == 1 else stem + suffix, path)) != path:
            raise UserError(f"{other} and {path} would share their outputs' name. Rename one.")
    return images


def claim(*outputs: Path) -> None:
    """Check, before any work is done, that `outputs` are new and can be written."""
    if taken := [path for path in outputs if os.path.lexists(path)]:
        raise UserError(f"{some(taken)}: already there, and nothing is overwritten. Choose another --out.")
    for folder in {path.parent for path in outputs}:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
