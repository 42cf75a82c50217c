"""Defer a workaround until its dependency is imported, so that `import mmext` stays instant."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class Fallback:
    """Serves `substitute`'s attributes as `target`. Last in `sys.meta_path`, so a real `target` wins."""

    def __init__(self, target: str, substitute: str) -> None:
        self.target, self.substitute = target, substitute

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == self.target else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = import_module(self.substitute).lookup


class AfterImport:
    """Calls `patch(target)` from the module `patcher` as soon as `target` has been imported."""

    def __init__(self, target: str, patcher: str) -> None:
        self.target, self.patcher = target, patcher
        self.searching = False

    def install(self) -> None:
        if self.target in sys.modules:
            import_module(self.patcher).patch(sys.modules[self.target])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self.target or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self.searching = False
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            import_module(self.patcher).patch(module)

        spec.loader.exec_module = execute_and_patch
        return spec
