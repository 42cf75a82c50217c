"""Find a data set's files and read its text, whichever system they were saved on."""

import json
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from mmext.errors import UserError, some

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_LITTER_FOLDERS = ("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir")


def portable(name: str) -> str:
    """Windows parts folders with a backslash, and macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def for_split(path: str, split: str) -> str:
    return str(path).replace("{split}", str(split))  # other braces are part of the name


def shown(name: str) -> str:
    """For a message: a name may be missing because of a character that cannot be seen."""
    return name if name.isprintable() and name == name.strip() else repr(name)


def walk_files(folder: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield files at any depth: the relative path less the suffix, and the path. Hidden litter is passed over."""

    def refuse(error: OSError) -> None:
        if isinstance(error, PermissionError):
            raise UserError(f"Cannot list {error.filename}: {error.strerror}. Make it readable.") from error

    endings = [suffix.lower() for suffix in suffixes]
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        wanted = (name for name in folders if not name.startswith(".") and name not in _LITTER_FOLDERS)
        folders[:] = [name for name in wanted if not _leads_back(Path(parent, name))]
        prefix = os.path.relpath(parent, folder).removeprefix(".")
        for name in names:
            ending = next(filter(name.lower().endswith, endings), None)
            if ending and not name.startswith("."):
                yield portable(os.path.join(prefix, name[: -len(ending)])), os.path.join(parent, name)


def _leads_back(folder: Path) -> bool:
    """A link to a folder above it would repeat every file dozens of times."""
    return folder.is_symlink() and any(folder.samefile(above) for above in folder.absolute().parents)


def files_under(folder: Path, suffixes: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, path in sorted(walk_files(folder, suffixes)):
        if found.setdefault(name, path) != path:
            raise UserError(f"{found[name]} and {path} share a name. Remove or rename one.")
    return found


class FileFinder:
    """Finds the files that labels name. It lists each folder once, which a network disk does far sooner."""

    def __init__(self) -> None:
        self._listings: dict[str, set[str]] = {}
        self._spellings: dict[str, dict[str, str | None]] = {}

    def find(self, path: str) -> str | None:
        """Return `path`, or the one file that Windows or macOS would have opened under that name."""
        folder, name = os.path.split(path)
        if name in self._listing(folder) or os.path.isfile(path):
            return path
        if folder and folder != path and not os.path.isdir(folder):
            folder = self.find(folder) or folder
        if folder not in self._spellings:
            spellings = self._spellings[folder] = {}
            for known in self._listing(folder):
                key = portable(known).casefold()
                spellings[key] = None if key in spellings else known
        match = self._spellings[folder].get(portable(name).casefold())
        return os.path.join(folder, match) if match else None

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = set(os.listdir(folder or "."))
            except (OSError, ValueError):
                self._listings[folder] = set()
        return self._listings[folder]


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))  # as json.loads does: UTF-8, 16 or 32
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text, at byte {error.start}. Save it as UTF-8.") from error


def read_list(path: Path, known: dict[str, str]) -> list[str]:
    """Read image names, one a line, as they are spelt in `known`. A line may add the file's extension."""
    lines = map(portable, filter(None, map(str.strip, read_text(path).splitlines())))
    names = [
        os.path.splitext(line)[0] if line not in known and line.lower().endswith(IMAGE_SUFFIXES) else line
        for line in lines
    ]
    if twice := repeated(names):
        raise UserError(f"{path} repeats {some(twice)}. List each image once.")
    return names


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]
