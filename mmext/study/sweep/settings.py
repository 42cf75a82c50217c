"""What a cell's result rests on, as plain data: its flags, and the contents of the files that they name."""

import ast
import functools
import hashlib
import os
from pathlib import Path
from typing import Any

from mmext.files import BACKBONES, CONFIGS, sha256, shipped_backbones
from mmext.study.sweep.plan import Cell


class Reader:
    """Reads each file once, so use a new one whenever the files may have changed.

    `hashes` holds the size, time and hash of each weights file. A cell stores it, which spares hashing the file again.
    """

    def __init__(self) -> None:
        self.hashes: dict[str, list[Any]] = {}
        self._configs: dict[Path, str] = {}
        self._backbones = shipped_backbones()

    def settings(self, cell: Cell, stored_hashes: dict[str, list[Any]]) -> dict[str, Any]:
        settings, backbone = dict(cell.flags), cell.flags["backbone"]
        settings["config"] = f"{cell.config.stem} with contents {self._config(cell.config)}"
        if backbone.startswith("timm/"):
            file = BACKBONES / "timm.py"
        else:
            file = self._backbones.get(backbone, cell.home / backbone)
            backbone = file.stem
        settings["backbone"] = f"{backbone} with contents {self._config(file)}"
        if "data_root" in settings:
            settings["data_root"] = os.path.normpath(settings["data_root"])
        if "pretrained" in settings:
            source = cell.home / settings["pretrained"]
            files = [*source.glob("*.safetensors"), *source.glob("*.bin")] if source.is_dir() else [source]
            if hashes := [found[:16] for file in sorted(files) if (found := self._weights(file, stored_hashes))]:
                settings["pretrained"] = f"SHA-256 {'+'.join(hashes)}"
        return settings

    def _weights(self, path: Path, stored: dict[str, list[Any]]) -> str | None:
        key = str(path)
        if key not in self.hashes:
            if not (path.is_file() and os.access(path, os.R_OK)):  # a URL, a hub's id, or deleted since its use
                return stored[key][-1] if key in stored else None
            stamp = [path.stat().st_size, path.stat().st_mtime_ns]
            self.hashes[key] = stored[key] if stored.get(key, [])[:2] == stamp else [*stamp, _hash(path, *stamp)]
        return self.hashes[key][-1]

    def _config(self, path: Path) -> str:
        """Hash a config and its bases, less comments and layout, without running them."""
        if path not in self._configs:
            self._configs[path] = "unreadable"  # the check says why; this also ends a cycle of bases
            try:
                tree = ast.parse(path.read_bytes())
                bases = [
                    CONFIGS / name.removeprefix("mmext::") if "::" in name else path.parent / name
                    for name in _base_names(tree)
                ]
            except (OSError, SyntaxError, ValueError):
                return self._configs[path]
            text = "\n".join([ast.unparse(tree), *(self._config(base.resolve()) for base in bases)])
            self._configs[path] = hashlib.sha256(text.encode()).hexdigest()[:12]
        return self._configs[path]


@functools.cache
def _hash(path: Path, _size: int, _modified: int) -> str:
    return sha256(path)


def _base_names(tree: ast.Module) -> list[str]:
    for node in tree.body:
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == "_base_":
            names = ast.literal_eval(node.value)
            return [names] if isinstance(names, str) else list(names)
    return []
