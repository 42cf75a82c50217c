"""Fingerprint the code of a user's own backbone, whose settings stay the same when its file is edited."""

import ast
import hashlib
import inspect
import logging
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from torch import nn

import mmext

_INSTALLED = {"site-packages", "dist-packages"}


def code_digest(backbone: nn.Module) -> str | None:
    """Hash the backbone's classes and what they use. None if all are mmext's or an installed library's."""
    classes = {base for part in backbone.modules() for base in type(part).__mro__ if issubclass(base, nn.Module)}
    # A class from a config file has no module, but its functions know their file.
    pending = [
        (Path(code.co_filename), kind.__qualname__.partition(".")[:1], function.__globals__.get("__package__"))
        for kind in classes
        for function in map(inspect.unwrap, filter(inspect.isfunction, vars(kind).values()))
        if (code := getattr(function, "__code__", None))
    ]
    names: dict[Path, set[str]] = defaultdict(set)
    texts = {}
    while pending:
        path, wanted, package = pending.pop()
        if not names[path].issuperset(wanted) and is_own(path):
            names[path].update(wanted)
            statements = _statements_behind(path, names[path])
            texts[path] = "\n".join(sorted(map(ast.unparse, statements)))
            pending += _imports_in(statements, package)
    return hashlib.sha256("\n".join(sorted(texts.values())).encode()).hexdigest()[:8] if texts else None


def code_history(before: str | None, now: str | None, subject: str = "The backbone's code") -> str | None:
    """Name the versions that a result rests on, so that it is no seed of a run on either alone."""
    if not (before and now) or before.endswith(now):
        return before or now
    message = f"{subject} has changed since this checkpoint. The leaderboard keeps the run apart from other seeds."
    print_log(message, "current", logging.WARNING)
    return f"{before} then {now}"


def is_own(path: Path) -> bool:
    """Whether `path` is a file of the user's, as opposed to mmext's, Python's or an installed library's."""
    shipped = any(path.resolve().is_relative_to(Path(file).resolve().parent) for file in (mmext.__file__, ast.__file__))
    return path.is_file() and not shipped and _INSTALLED.isdisjoint(path.parts)


def _statements_behind(path: Path, names: set[str]) -> list[ast.stmt]:
    """Return the file's statements that define `names` and what those use, less their docstrings."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:  # saved halfway through an edit, after it was imported
        return [ast.Expr(ast.Constant(path.read_bytes()))]
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    used: list[ast.stmt] = []
    while more := [statement for statement in tree.body if statement not in used and names & _defined(statement)]:
        used += more
        names = names | {node.id for statement in more for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return used


def _imports_in(statements: list[ast.stmt], package: str | None) -> Iterator[tuple[Path, Any, str | None]]:
    """Yield the file of each module that `statements` import, the names they may take from it, and its package."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            taken = dict.fromkeys((alias.name for alias in node.names), attributes)
            if isinstance(node, ast.ImportFrom):
                parent = (package or "").rsplit(".", node.level - 1)[0] if node.level else None
                source = ".".join(filter(None, (parent, node.module)))
                taken = {source: set(taken)} | {f"{source}.{name}": attributes for name in taken}
            for name, wanted in taken.items():
                if (file := getattr(sys.modules.get(name), "__file__", None)) and file.endswith(".py"):
                    yield Path(file), wanted, sys.modules[name].__package__


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    imported = {node.asname or node.name.partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    return assigned | imported | {node.name for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)}
