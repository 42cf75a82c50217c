"""From a study file to its cells: one training run for each backbone, task and seed."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmext.errors import UserError
from mmext.files import find_config, shipped_studies

_STAND_IN = "convnext_tiny"  # for the * of a config, where the backbone has no config of its own
_SET_BY_SWEEP = ("work_dir", "launcher", "resume", "randomness.seed")


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and value.isprintable()


def _whole(least: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and value >= least


def _list_of(fits: Callable[[Any], Any]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(fits, value))


def _is_group(value: Any) -> bool:
    return bool(value) and (isinstance(value, dict) or (_list_of(_is_text)(value) and len(set(value)) == len(value)))


_Kind = tuple[Callable[[Any], Any], str]
_TEXT: _Kind = _is_text, "text in quotes"
_COUNT: _Kind = _whole(1), "a whole number above 0"
_SWITCH: _Kind = (lambda value: isinstance(value, bool)), "true or false"
_GROUP: _Kind = _is_group, "a list of distinct names, or a table for each"
_ANYWHERE: dict[str, _Kind] = {
    "micro_batch": _COUNT,
    "amp": _SWITCH,
    "compile": _SWITCH,
    "deterministic": _SWITCH,
    "cfg_options": (
        _list_of(lambda value: _is_text(value) and re.match(r"\w[\w.]*=", value)),
        'a list such as ["model.backbone.with_cp=True"]',
    ),
}
_RUN = _ANYWHERE | {"iters": _COUNT, "batch_size": _COUNT}  # a backbone may not have a schedule of its own
_KEYS = {
    "tasks": {"config": _TEXT, "data_root": _TEXT} | _RUN,
    "backbones": {"backbone": _TEXT, "pretrained": _TEXT} | _ANYWHERE,
}
_STUDY = _RUN | {
    "tasks": _GROUP,
    "backbones": _GROUP,
    "seeds": (
        lambda value: value and _list_of(_whole(0))(value) and len(set(value)) == len(value),
        "a list of distinct whole numbers such as [0, 1, 2]",
    ),
    "work_dir": _TEXT,
    "note": (lambda value: isinstance(value, str), _TEXT[1]),
}


@dataclass(frozen=True, eq=False)
class Cell:
    """`flags` are those of `mmext train`. It runs in `home`, so every path in them starts there."""

    flags: dict[str, Any]
    config: Path
    home: Path
    folder: Path
    inputs: list[str] = field(default_factory=list)  # what else it reads, which its check finds out

    @property
    def labels(self) -> tuple[str, ...]:
        """Its task, backbone and seed."""
        return self.folder.parts[-3:]

    @property
    def name(self) -> str:
        return "/".join(self.labels)

    @property
    def arguments(self) -> list[str]:
        config = self.flags["config"]
        words = [str(self.config) if config.startswith(("-", ":")) else config, f"--work-dir={self.folder}"]
        for key, value in self.flags.items():
            flag = f"--{key.replace('_', '-')}"
            if key != "config":
                words += [flag] if value is True else [flag, *value] if key == "cfg_options" else [f"{flag}={value}"]
        return words


@dataclass
class Study:
    path: Path
    home: Path
    work_dir: Path
    note: str
    cells: list[Cell]

    def select(self, only: Sequence[str], skip: Sequence[str]) -> list[Cell]:
        """Names of one kind in `only` add up; kinds narrow each other."""
        only, skip = ([_folder_name(name) for name in names] for names in (only, skip))
        kinds = [set(kind) for kind in zip(*(cell.labels for cell in self.cells), strict=True)]
        known = set().union(*kinds)
        for name in (*only, *skip):
            if name not in known:
                raise UserError(f"{self.path} has no task, backbone or seed called {name}. {_cure(name, known)}")
        wanted = [(kind.intersection(only) or kind).difference(skip) for kind in kinds]
        cells = [cell for cell in self.cells if all(map(set.__contains__, wanted, cell.labels))]
        if not cells:
            raise UserError("--only and --skip leave no cell.")
        return cells


def find_study(name: str) -> Path:
    shipped = shipped_studies()
    if Path(name).is_file():
        return Path(name)
    if (bare := name.removesuffix(".toml")) not in shipped:
        raise UserError(f"{name} is neither a file nor a shipped study. Those are {', '.join(shipped)}.")
    return shipped[bare]


def read_study(name: str, work_dir: str | None = None) -> Study:
    path = find_study(name)
    shipped = path.resolve() in map(Path.resolve, shipped_studies().values())
    home = Path.cwd() if shipped else path.parent.resolve()
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot read {path} as TOML in UTF-8: {error}. Text goes in quotes, as does a name with a slash or a dot."
        ) from error
    try:
        _validate(content, _STUDY, "")
        named = home / os.path.expanduser(content.get("work_dir", f"work_dirs/{path.stem}"))
        folder = Path(work_dir or named).resolve()
        return Study(path, home, folder, content.get("note", "").strip(), _cells(content, home, folder))
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _cure(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(sorted(known))}."


def _validate(table: dict[str, Any], kinds: dict[str, _Kind], where: str) -> None:
    for key, value in table.items():
        if key not in kinds:
            places = [f"under [{group}.NAME]" for group, keys in _KEYS.items() if key in keys]
            places += ["above the first table"] * (key in _STUDY)
            if places:
                raise UserError(f"{where}{key} is out of place. It belongs {' or '.join(places)}.")
            cure = "Put a name with a dot in quotes." if where and isinstance(value, dict) else _cure(key, kinds)
            raise UserError(f"{where}{key} is not a setting. {cure}")
        fits, expected = kinds[key]
        if not fits(value):
            raise UserError(f"{where}{key} must be {expected}, not {value!r}.")
    for option in table.get("cfg_options", ()):
        if (key := option.partition("=")[0]) in _SET_BY_SWEEP:
            raise UserError(f"{where}cfg_options cannot set {key}, which the sweep sets for each cell.")


def _entries(content: dict[str, Any], group: str, subject: str) -> dict[str, dict[str, Any]]:
    """Return the flags of each task or backbone. Its name is its `subject`, unless it states one."""
    if group not in content:
        raise UserError(f'There are no {group}. Add {group} = ["NAME", ...], or a [{group}.NAME] table for each.')
    tables = content[group] if isinstance(content[group], dict) else {name: {} for name in content[group]}
    entries: dict[str, dict[str, Any]] = {}
    for name, table in tables.items():
        if not (_is_text(name) and 0 < len(_folder_name(name).encode()) < 256):
            raise UserError(f"{name!r} cannot name a folder. Rename it in {group}.")
        if not isinstance(table, dict):
            raise UserError(f"{group}.{name} must be a table: [{group}.NAME], with its settings below.")
        _validate(table, _KEYS[group], f"{group}.{name}.")
        flags = {subject: name} | table
        for other in entries:
            if _folder_name(other).casefold() == _folder_name(name).casefold():
                raise UserError(f"The {group} {other} and {name} would share a folder. Rename one.")
            if entries[other] == flags:
                raise UserError(f"The {group} {other} and {name} have the same settings. Change or remove one.")
        entries[name] = flags
    return entries


def _folder_name(name: str) -> str:
    return re.sub(r"[/\\]", "_", name.removesuffix(".py").replace("*_", "")).lstrip("._~")


def _cells(content: dict[str, Any], home: Path, work_dir: Path) -> list[Cell]:
    shared = {key: value for key, value in content.items() if key in _RUN}
    backbones = _entries(content, "backbones", "backbone")
    pairs = []
    for task, of_task in _entries(content, "tasks", "config").items():
        for backbone, of_backbone in backbones.items():
            flags = shared | of_task | of_backbone
            flags["cfg_options"] = [
                option for level in (shared, of_task, of_backbone) for option in level.get("cfg_options", ())
            ]
            flags = {key: os.path.expanduser(v) if isinstance(v, str) else v for key, v in flags.items() if v}
            flags["config"], config = _config(flags["config"], flags["backbone"], home)
            pairs.append((work_dir / _folder_name(task) / _folder_name(backbone), flags, config))
    return [
        Cell(flags | {"seed": seed}, config, home, folder / f"seed{seed}")
        for seed in content.get("seeds", [0])  # outermost, so that a whole table is ready early
        for folder, flags, config in pairs
    ]


def _config(pattern: str, backbone: str, home: Path) -> tuple[str, Path]:
    """Return the name and file of the backbone's own config, or of the stand-in's."""
    with suppress(UserError):
        name = pattern.replace("*", backbone.removesuffix(".py"))
        return name, find_config(name, home)
    name = pattern.replace("*", _STAND_IN)
    return name, find_config(name, home)
