"""The settings that decide a run's result, as plain data that can be stored and compared."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from mmengine.config import Config
from torch import Tensor

from mmext.ops.depthwise import METHODS as _CONVOLUTION_METHODS

# These may differ between two parts of one run: where things lie, and how the work is divided.
_INCIDENTAL = {"data_root", "with_cp", "accumulative_counts", "val_interval", "val_begin"}


def plain(value: Any) -> Any:
    """Rebuild `value` from the types that `torch.load(weights_only=True)` accepts."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(map(plain, value))
    return value if value is None or isinstance(value, str | int | float | bytes | Tensor) else repr(value)


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the settings in `value` under the keys that `--cfg-options` would use."""
    if isinstance(value, list | tuple) and any(isinstance(item, Mapping | list | tuple) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            if not _is_incidental(key, item):
                yield from flattened(item, f"{name}.{key}".removeprefix("."))
    elif value is not None:
        yield name, plain(list(value) if isinstance(value, tuple) else value)


def _is_incidental(key: Any, value: Any) -> bool:
    if key == "init_cfg":  # starting weights are known by their hash
        return isinstance(value, Mapping) and value.get("type") == "Pretrained"
    # A user's own module may have a `method` too.
    return key in _INCIDENTAL or (key == "method" and value in _CONVOLUTION_METHODS)


def recipe_of(cfg: Config) -> dict[str, Any]:
    settings = {key: cfg.get(key) for key in ("model", "optim_wrapper", "param_scheduler", "train_cfg", "micro_batch")}
    settings["train_dataloader"] = {key: cfg.train_dataloader.get(key) for key in ("dataset", "sampler")}
    settings["global_batch"] = cfg.default_hooks.global_batch.size
    return dict(flattened(settings))


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    keys = (key for key in {**before, **after} if before.get(key) != after.get(key))
    return [f"{key}: {before.get(key)!r} then, {after.get(key)!r} now" for key in keys]
