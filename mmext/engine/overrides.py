"""Apply `--cfg-options`, refusing a key that nothing would read."""

import difflib
import inspect
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any

import mmengine.registry
from mmengine.config import Config
from mmengine.registry import Registry

from mmext.engine.compose import LOADERS
from mmext.errors import UserError

STOCK_HOOKS = {"runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint"}
# The keys of parts that have no `type`, and the classes whose arguments they are, imported only when asked about.
_NO_TYPE_KEYS = {
    "": {
        "compile",
        "custom_imports",
        "find_unused_parameters",
        "model_wrapper_cfg",
        "activation_checkpointing",
        "efficient_conv_bn_eval",
        "tta_model",
        "tta_pipeline",
    },
    "randomness": {"seed", "deterministic", "diff_rank_seed"},
    "optim_wrapper.paramwise_cfg": {"decay_rate", "decay_type", "decay_biases", "custom_keys"},
    "default_hooks": STOCK_HOOKS,
}
_NO_TYPE_CLASSES = {
    "": "mmengine.runner:Runner",
    "log_processor": "mmengine.runner:LogProcessor",
    "model.data_preprocessor.masks": "mmext.pretraining.masks:Masks",
    **dict.fromkeys(LOADERS, "torch.utils.data:DataLoader"),
}
# What mmseg and mmdet look up in model.train_cfg and model.test_cfg.
_MODEL_SETTINGS = (
    "mode",
    "crop_size",
    "stride",
    "score_thr",
    "nms",
    "nms_pre",
    "max_per_img",
    "min_bbox_size",
    "mask_thr_binary",
    "mask_size",
    "soft_mask_target",
    "allowed_border",
    "pos_weight",
    "debug",
)
# Where the class behind a part's `type` is registered, by a name on the way to it. The last one counts.
_REGISTRIES = {
    "model": "MODELS",
    "dataset": "DATASETS",
    "pipeline": "TRANSFORMS",
    "sampler": "DATA_SAMPLERS",
    "optim_wrapper": "OPTIM_WRAPPERS",
    "optimizer": "OPTIMIZERS",
    "param_scheduler": "PARAM_SCHEDULERS",
    "visualizer": "VISUALIZERS",
    **dict.fromkeys(("default_hooks", "custom_hooks"), "HOOKS"),
    **dict.fromkeys(("val_evaluator", "test_evaluator"), "METRICS"),
    **dict.fromkeys(("train_cfg", "val_cfg", "test_cfg"), "LOOPS"),
}


def apply_overrides(cfg: Config, overrides: dict[str, Any]) -> None:
    for key in overrides:
        if key.partition(".")[0] == "test_pipeline":
            raise UserError(f"--cfg-options {key} would change nothing. Set test_dataloader.dataset.pipeline.")
    if overrides.keys() & (lengths := {"train_cfg.max_iters", "train_cfg.max_epochs"}):
        overrides = dict.fromkeys(lengths) | overrides  # one replaces the other
    new = [(key, path) for key in overrides if (path := _first_new_key(cfg, key.split(".")))]
    stated = {key: _keys_at(cfg, path[:-1]) for key, path in new}
    try:
        cfg.merge_from_dict(overrides)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"--cfg-options does not fit the config: {error}") from error
    problems, unknown = [], set()
    for key, path in new:  # judged after the merge, which may have changed a `type`
        accepted, value = _accepted_keys(cfg, path[:-1]), _at(cfg, path)
        if accepted is None or (path[:-1] == ["default_hooks"] and (value is None or "type" in value)):
            continue
        accepted |= stated[key]
        if path[-1] not in accepted | {"type", "_delete_", "_scope_"}:
            close = difflib.get_close_matches(path[-1], accepted, n=1)
            cure = f"Did you mean {close[0]}?" if close else f"It takes {', '.join(sorted(accepted))}."
            problems.append(f"--cfg-options {key}: {'.'.join(path[:-1]) or 'a config'} has no {path[-1]}. {cure}")
            unknown.add(tuple(path))
    for *parents, name in unknown:  # so that `check` can go on with the rest
        _at(cfg, parents).pop(name)
    if problems:
        raise UserError("\n".join(problems))


def _at(cfg: Config, path: list[str]) -> Any:
    node: Any = cfg
    for name in path:
        node = node[int(name)] if isinstance(node, list | tuple) else node[name]
    return node


def _keys_at(cfg: Config, path: list[str]) -> set[str]:
    node = _at(cfg, path)
    return set(node) if isinstance(node, dict | Config) else set()


def _first_new_key(cfg: Config, path: list[str]) -> list[str] | None:
    for depth in range(1, len(path) + 1):
        try:
            _at(cfg, path[:depth])
        except (KeyError, IndexError, ValueError, TypeError):
            return path[:depth]
    return None


def _accepted_keys(cfg: Config, path: list[str]) -> set[str] | None:
    """Return the keys that the part at `path` reads even if the config omits them; None if it may take any."""
    known = set(_NO_TYPE_KEYS.get(part := ".".join(path), ()))
    if part in _NO_TYPE_CLASSES:
        known.update(inspect.signature(resolve_name(_NO_TYPE_CLASSES[part])).parameters)
    if known:
        return known
    node = _at(cfg, path)
    if not (isinstance(node, dict) and "type" in node):
        return set(_MODEL_SETTINGS) if path[:2] in (["model", "test_cfg"], ["model", "train_cfg"]) else None
    names = [_REGISTRIES[name] for name in path if name in _REGISTRIES]
    if not names:
        return None
    registry: Registry = getattr(mmengine.registry, "MODELS" if path[0] == "model" else names[-1])
    with registry.switch_scope_and_registry(cfg.get("default_scope")) as scoped:
        kind = scoped.get(node["type"]) if isinstance(node["type"], str) else node["type"]
    if not inspect.isclass(kind) or getattr(kind, "TAKES_ANY_ARGUMENT", False):
        return None
    return set(_constructor_arguments(kind))


def _constructor_arguments(kind: type) -> Iterator[str]:
    """Follow `**kwargs` up the bases."""
    for base in kind.__mro__:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            yield from (p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
            if not any(p.kind == p.VAR_KEYWORD for p in parameters):
                return
