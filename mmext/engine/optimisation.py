"""Parameter groups, the learning-rate schedule and mixed precision."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.optim import OptimWrapper, _ParamScheduler
from mmengine.registry import OPTIM_WRAPPERS as ANY_WRAPPER
from mmengine.registry import OPTIMIZERS as ANY_OPTIMIZER
from timm.optim import Lars
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from mmext.backbones import Backbone
from mmext.errors import UserError
from mmext.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS, PARAM_SCHEDULERS

_NORMS = (_NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_TOKENS_AND_TABLES = ("cls_token", "pos_embed", "relative_position_bias_table")

OPTIMIZERS.register_module(module=Lars)  # it gives no trust scaling to groups without weight decay


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class ParameterGroups:
    """Groups parameters by rate and weight decay. Norms, class tokens and position tables never decay.

    `paramwise_cfg` takes:
        decay_rate: Scale each backbone parameter's rate by this for every level it lies below the heads.
        decay_type: "layer_wise" or "stage_wise": which of the backbone's declared depths to use.
        decay_biases: Whether biases and other vectors decay. Default: no.
        custom_keys: As in mmengine: `lr_mult` and `decay_mult` for names that contain a key.
    """

    def __init__(self, optim_wrapper_cfg: dict[str, Any], paramwise_cfg: dict[str, Any] | None = None) -> None:
        self.wrapper, self.options = {"type": "OptimWrapper", **optim_wrapper_cfg}, paramwise_cfg or {}
        self.optimizer = self.wrapper.pop("optimizer")

    def __call__(self, model: nn.Module) -> OptimWrapper:
        groups = defaultdict(list)
        for parameter, scales in self.scales(getattr(model, "module", model)):
            groups[scales].append(parameter)
        rate, decay = self.optimizer["lr"], self.optimizer.get("weight_decay", 0.0)
        settings = [{"params": group, "lr": rate * r, "weight_decay": decay * d} for (r, d), group in groups.items()]
        fused = {"fused": True} if self.optimizer["type"] == "AdamW" and get_device() in ("cpu", "cuda") else {}
        optimizer = ANY_OPTIMIZER.build({**fused, **self.optimizer, "params": settings})
        return ANY_WRAPPER.build({**self.wrapper, "optimizer": optimizer})

    def scales(self, model: Any) -> Iterator[tuple[nn.Parameter, tuple[float, float]]]:
        """Yield each trained parameter with its factors on the rate and on the weight decay."""
        layer_scales = self._layer_scales(model.backbone)
        custom = self.options.get("custom_keys", {})
        for name, parameter in model.named_parameters():
            owner, _, own_name = name.rpartition(".")
            exempt = (
                isinstance(model.get_submodule(owner), _NORMS)
                or own_name in _TOKENS_AND_TABLES
                or (parameter.dim() <= 1 and not self.options.get("decay_biases"))
            )
            extra = custom.get(max((key for key in custom if key in name), key=len, default=None), {})
            rate = layer_scales.get(name, 1.0) * extra.get("lr_mult", 1.0)
            if parameter.requires_grad:
                yield parameter, (rate, extra.get("decay_mult", 0.0 if exempt else 1.0))

    def _layer_scales(self, backbone: nn.Module) -> dict[str, float]:
        rate, kind = self.options.get("decay_rate", 1.0), self.options.get("decay_type", "layer_wise")
        if rate == 1:
            return {}
        if kind not in ("layer_wise", "stage_wise"):
            raise UserError(f"paramwise_cfg.decay_type is {kind!r}. Choose 'layer_wise' or 'stage_wise'.")
        if not isinstance(backbone, Backbone):
            raise UserError(f"{type(backbone).__name__} declares no depths. Remove paramwise_cfg.decay_rate.")
        depths = backbone.layer_depths() if kind == "layer_wise" else backbone.stage_depths()
        return {f"backbone.{name}": rate ** (depths.top - depths.of(name)) for name, _ in backbone.named_parameters()}


@PARAM_SCHEDULERS.register_module()
class Schedule(_ParamScheduler):
    """Warm-up, then decay. All points are fractions of the run, so the schedule shrinks with `--iters`.

    Args:
        decay: "linear" or "cosine" to zero, or "steps": a tenth at each of `milestones`.
        warmup: The fraction of the run over which the rate rises from `warmup_factor` times its base.
        constant_warmup: Hold `warmup_factor` throughout the warm-up.
    """

    def __init__(
        self,
        optimizer: Any,
        decay: str,
        end: int,
        warmup: float = 0.0,
        warmup_factor: float = 0.0,
        constant_warmup: bool = False,
        milestones: Sequence[float] = (),
        by_epoch: bool = False,
        epoch_length: int | None = None,  # the runner passes it to every scheduler
    ) -> None:
        if decay not in ("linear", "cosine", "steps") or by_epoch:
            raise UserError("mmext.Schedule takes by_epoch=False and decay='linear', 'cosine' or 'steps'.")
        if not all(0 <= point <= 1 for point in (warmup, *milestones)):
            raise UserError("mmext.Schedule takes warmup and milestones as fractions of the run, from 0 to 1.")
        self.decay, self.warmup_factor, self.constant_warmup = decay, warmup_factor, constant_warmup
        self.warmup_steps, self.milestones = round(warmup * end), [round(point * end) for point in milestones]
        super().__init__(optimizer, param_name="lr", end=end, by_epoch=False)

    def factor(self, step: int) -> float:
        if step < self.warmup_steps:
            progress = 0.0 if self.constant_warmup else step / self.warmup_steps
            return self.warmup_factor + (1 - self.warmup_factor) * progress
        if self.decay == "steps":
            return 0.1 ** sum(step >= milestone for milestone in self.milestones)
        progress = (step - self.warmup_steps) / (self.end - self.warmup_steps)
        return 1 - progress if self.decay == "linear" else (1 + math.cos(math.pi * progress)) / 2

    def _get_value(self) -> list[float]:
        return [base * self.factor(self.last_step) for base in self.base_values]


@OPTIM_WRAPPERS.register_module()
class BFloat16OptimWrapper(OptimWrapper):
    """Autocast to bfloat16, which needs no loss scaling and, unlike mmengine's wrapper, runs on a CPU too."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast(get_device(), torch.bfloat16):
            yield
