"""Let a config file that registers a class be read twice, as on resuming. mmengine refuses the second time."""

from typing import Any


def patch(registry: Any) -> None:
    register = registry.Registry._register_module

    def register_again(self: Any, module: Any, module_name: Any = None, force: bool = False) -> None:
        earlier = self.module_dict.get(module_name if isinstance(module_name, str) else getattr(module, "__name__", ""))
        # mmengine runs a config in no module, so Python files its classes under builtins.
        both_from_configs = all(getattr(kind, "__module__", None) == "builtins" for kind in (earlier, module))
        register(self, module, module_name, force or both_from_configs)

    registry.Registry._register_module = register_again
