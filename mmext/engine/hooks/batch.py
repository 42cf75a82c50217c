"""Hold a run to its recipe's batch."""

from typing import Any

from mmengine.dist import get_world_size
from mmengine.hooks import Hook
from mmseg.models.decode_heads.psp_head import PPM
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmext.errors import UserError
from mmext.registry import HOOKS


def bn_batch(runner: Any, model: nn.Module) -> int | None:
    """Return how many images the least-shared batch norm in `model` sees at once; None if it has none."""
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
    shared = all(isinstance(norm, nn.SyncBatchNorm) for norm in norms)
    return runner.train_dataloader.batch_size * (get_world_size() if shared else 1) if norms else None


@HOOKS.register_module()
class GlobalBatchHook(Hook):
    """Stops a run whose optimiser steps would not each see `size` images."""

    priority = "HIGHEST"

    def __init__(self, size: int) -> None:
        self.size = size

    def before_train(self, runner: Any) -> None:
        at_once, processes = runner.train_dataloader.batch_size, get_world_size()
        accumulation = runner.optim_wrapper._accumulative_counts
        if (actual := at_once * processes * accumulation) != self.size:
            raise UserError(
                f"The recipe's global batch is {self.size}, but train_dataloader.batch_size={at_once} on "
                f"{processes} process(es), accumulated {accumulation} time(s), makes {actual}. Make them "
                "agree; to change the recipe, use --batch-size (default_hooks.global_batch.size)."
            )
        for module in runner.model.modules():
            if isinstance(module, PPM) and 1 in module.pool_scales and bn_batch(runner, module) == 1:
                raise UserError(
                    "UperNet's pooling branch cannot train when batch norm sees 1 image at a time. "
                    "Raise --batch-size or --micro-batch so that it sees at least 2."
                )
