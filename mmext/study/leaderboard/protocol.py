"""Divide a run's settings into the protocol, which ranked rows share, and what is the backbone's own.

Every setting belongs to the protocol unless it is listed here, so a setting that nobody foresaw sets runs apart.
"""

from collections.abc import Sequence
from typing import Any

from mmext.errors import some
from mmext.study.leaderboard.record import Record, dotted

_BACKBONES_OWN = (
    "model.backbone.",
    "model.data_preprocessor.mean",
    "model.data_preprocessor.std",
    "model.data_preprocessor.high_pass",
    "model.data_preprocessor.bgr_to_rgb",
    "model.neck.in_channels",
    "model.decode_head.in_channels",
    "model.auxiliary_head.in_channels",
    "optim_wrapper.optimizer.lr",
    "optim_wrapper.optimizer.weight_decay",
    "optim_wrapper.paramwise_cfg.",
    "optim_wrapper.constructor",
)
# The record states each of these more exactly elsewhere: as its precision, or in its protocol.
_RESTATED = (
    "optim_wrapper.type",
    "optim_wrapper.dtype",
    "optim_wrapper.loss_scale",
    "model.test_cfg.",
    "micro_batch",
    "global_batch",
)
_WITHOUT_EFFECT = ("full_schedule", "follows_full_schedule")
_IN_WORDS = {
    "bn_batch": "batch norm's batch",
    "train_digest": "fingerprint of the training data",
    "eval_digest": "fingerprint of the scored images",
    "imported": "made by stock tools",
}


def divide(record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the protocol, and the settings that a row's seeds share besides."""
    stated = {key: value for key, value in record.protocol.items() if key not in _WITHOUT_EFFECT}
    protocol = {"dataset": record.dataset, "head": record.head, "metric": record.metric, **dict(dotted(stated, ""))}
    protocol |= {"generated_data": record.generated_data, "training_is_known": record.training_is_known}
    protocol.pop("test_settings.mode", None)  # test_mode says it
    # Weights of unknown training are no seeds of each other.
    weights = record.pretrained if record.training_is_known else record.checkpoint
    own = {
        "backbone": record.backbone,
        "model.backbone.code": record.backbone_code,
        "weights": weights and (weights.sha256 or weights.source or weights.path),
        "precision": record.precision,
        **dict(dotted(record.input, "input")),
    }
    for key, value in {**(record.recipe or {}), **record.hooks, **record.test_recipe}.items():
        if key.startswith(_BACKBONES_OWN):
            own[key] = value
        elif not key.startswith(_RESTATED):
            protocol[key] = value
    return protocol, own


def shown(value: Any) -> str:
    if isinstance(value, tuple | list):
        sides = len(value) == 2 and all(isinstance(side, int) for side in value)
        return "x".join(map(str, value)) if sides else f"({some(value, 4)})"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def varying(settings: Sequence[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for one in settings for key in one)
    return [key for key in keys if any(one.get(key) != settings[0].get(key) for one in settings)]


def contrast(these: dict[str, Any], those: dict[str, Any]) -> str:
    """Name what sets one protocol apart from another, the record's own fields first."""
    keys = sorted(varying([these, those]), key=lambda key: "." in key)
    names = (_IN_WORDS.get(key, key if "." in key else key.replace("_", " ")) for key in keys)
    lines = [f"{name} {shown(these.get(k))} against {shown(those.get(k))}" for name, k in zip(names, keys, strict=True)]
    return "; ".join(lines[:6]) + (f"; and {len(lines) - 6} more settings" if len(lines) > 6 else "")


def summary(protocol: dict[str, Any]) -> str:
    get = protocol.get
    parts: list[Any]
    if get("training_is_known"):
        length = f"{shown(get('steps'))} steps" if get("steps") else f"{shown(get('train_cfg.max_epochs'))} epochs"
        parts = [f"{length} at batch {shown(get('global_batch'))}"]
    else:
        parts = ["Training unknown"]
    parts += [
        get("micro_batch") and f"accumulated {get('micro_batch')} at a time",
        get("bn_batch") not in (None, get("global_batch")) and f"batch norm over {get('bn_batch')}",
        get("train_size") and f"{shown(get('train_size'))} training images",
        get("input_size") and f"input {shown(get('input_size'))}",
        f"test mode {get('test_mode')}",
        get("test_precision") not in (None, "float32") and f"tested in {get('test_precision')}",
        get("eval_size") and f"scored on {shown(get('eval_size'))} images of {get('eval_split') or 'one split'}",
        get("imported") and "imported from stock logs",
    ]
    return "; ".join(part for part in parts if part) + "."
