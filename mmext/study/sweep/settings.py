"""What a cell's result rests on, as plain data: its flags, and the contents of the files that it reads."""

import ast
import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmext.files import BACKBONES, CONFIGS, sha256, shipped_backbones
from mmext.study.sweep.plan import Cell

_COUNTED_IN_FOLDERS = (".safetensors", ".bin", ".png", ".tif", ".tiff", ".bmp", ".xml")  # weights and labels


class Reader:
    """Reads each file once, so use a new one whenever the files may have changed.

    `hashes` holds a stamp and a hash for each file or folder of weights or labels. A cell stores them, which spares
    reading it again while the stamp holds.
    """

    def __init__(self) -> None:
        self.hashes: dict[str, list[str]] = {}
        self._sources: dict[Path, str] = {}
        self._backbones = shipped_backbones()

    def settings(self, cell: Cell, inputs: Sequence[str], stored_hashes: dict[str, list[str]]) -> dict[str, Any]:
        settings, backbone = dict(cell.flags), cell.flags["backbone"]
        settings["config"] = f"{cell.config.stem} with contents {self._source(cell.config)}"
        if backbone.startswith("timm/"):
            file = BACKBONES / "timm.py"
        else:
            file = self._backbones.get(backbone, cell.home / backbone)
            backbone = file.stem
        settings["backbone"] = f"{backbone} with contents {self._source(file)}"
        if "data_root" in settings:
            settings["data_root"] = os.path.normpath(settings["data_root"])
        if "pretrained" in settings and (found := self._contents(cell.home, settings["pretrained"], stored_hashes)):
            settings["pretrained"] = f"contents {found}"
        for name in inputs:
            is_code = name.endswith(".py")
            found = self._source(cell.home / name) if is_code else self._contents(cell.home, name, stored_hashes)
            settings |= {name: f"contents {found}"} if found else {}
        return settings

    def _contents(self, home: Path, name: str, stored: dict[str, list[str]]) -> str | None:
        if name not in self.hashes:
            try:
                files = _files(home / name)
                stamp = _short([(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)], *files)
                is_known = stored.get(name, [None])[0] == stamp
                self.hashes[name] = stored[name] if is_known else [stamp, _hash(home / name, stamp)]
            except OSError:  # a URL, a hub's id, or deleted since its use
                return stored[name][1] if name in stored else None
        return self.hashes[name][1]

    def _source(self, path: Path) -> str:
        """Hash a module or a config and its bases, less comments and layout, without running them."""
        if path not in self._sources:
            self._sources[path] = "unreadable"  # the check says why; this also ends a cycle of bases
            try:
                tree = ast.parse(path.read_bytes())
                bases = [
                    CONFIGS / name.removeprefix("mmext::") if "::" in name else path.parent / name
                    for name in _base_names(tree)
                ]
                self._sources[path] = _short(ast.unparse(tree), *(self._source(base.resolve()) for base in bases))
            except (SyntaxError, ValueError):  # YAML, or bases that are computed
                self._sources[path] = _short(path.read_bytes())
            except OSError:
                pass
        return self._sources[path]


def _short(*parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def _files(path: Path) -> list[str]:
    found = (
        os.path.join(parent, name)
        for parent, _, names in os.walk(path, followlinks=True)
        for name in names
        if name.lower().endswith(_COUNTED_IN_FOLDERS) and not name.startswith(".")
    )
    return sorted(found) if path.is_dir() else [str(path)]


@functools.cache
def _hash(path: Path, _stamp: str) -> str:
    return _short(*((file.removeprefix(str(path)), sha256(Path(file))) for file in _files(path)))


def _base_names(tree: ast.Module) -> list[str]:
    for node in tree.body:
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == "_base_":
            names = ast.literal_eval(node.value)
            return [names] if isinstance(names, str) else list(names)
    return []
