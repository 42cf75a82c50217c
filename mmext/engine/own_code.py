"""Fingerprint the code of a user's own backbone, whose settings stay the same when its file is edited."""

import ast
import hashlib
import inspect
import logging
from collections import defaultdict
from pathlib import Path

from mmengine.logging import print_log
from torch import nn

import mmext

_INSTALLED = {"site-packages", "dist-packages"}


def code_digest(backbone: nn.Module) -> str | None:
    """Hash the classes that the backbone is made of. None if all are mmext's or an installed library's."""
    classes = {base for part in backbone.modules() for base in type(part).__mro__ if issubclass(base, nn.Module)}
    names = defaultdict(set)
    for kind in classes:
        # A class from a config file has no module, but its functions know their file.
        for function in filter(inspect.isfunction, vars(kind).values()):
            if code := getattr(inspect.unwrap(function), "__code__", None):
                names[Path(code.co_filename)].add(kind.__qualname__.partition(".")[0])
    texts = sorted(_definitions(path, used) for path, used in names.items() if _is_own(path))
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:8] if texts else None


def code_history(before: str | None, now: str | None) -> str | None:
    """Name the versions that a result rests on, so that it is no seed of a run on either alone."""
    if not (before and now) or before.endswith(now):
        return before or now
    message = "The backbone's code has changed since this checkpoint. The leaderboard gives the run a row of its own."
    print_log(message, "current", logging.WARNING)
    return f"{before} then {now}"


def _is_own(path: Path) -> bool:
    ours = path.resolve().is_relative_to(Path(mmext.__file__).resolve().parent)
    return path.is_file() and not ours and _INSTALLED.isdisjoint(path.parts)


def _definitions(path: Path, names: set[str]) -> str:
    """Return the file's statements behind `names`, without comments, docstrings or layout."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:  # saved halfway through an edit, after it was imported
        return repr(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    used: list[ast.stmt] = []
    while more := [statement for statement in tree.body if statement not in used and names & _defined(statement)]:
        used += more
        names = names | {node.id for statement in more for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return "\n".join(sorted(map(ast.unparse, used)))


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    return assigned | imported | {node.name for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)}
