"""Re-estimate batch-norm statistics before the final evaluation, as the MoCo protocol does."""

import itertools
from typing import Any

import torch
from mmengine.hooks import Hook
from torch.nn.modules.batchnorm import _BatchNorm

from mmext.engine.loops import bare_model
from mmext.registry import HOOKS


@HOOKS.register_module()
class PreciseBNHook(Hook):
    """Averages the statistics of `batches` more training batches, and of no more than the run had steps."""

    priority = "NORMAL"  # before the last checkpoint is written, so that `test` repeats the score

    def __init__(self, batches: int = 200) -> None:
        self.batches = batches

    @torch.no_grad()
    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not self.is_last_train_iter(runner):
            return
        model = bare_model(runner)
        momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, _BatchNorm) and norm.training}
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None  # a plain average
        with torch.compiler.set_stance("force_eager"):  # compiling again would take longer than these batches
            for batch in itertools.islice(runner.train_loop.batches, min(self.batches, runner.max_iters)):
                model(**model.data_preprocessor(batch, True), mode="loss")
        for norm, momentum in momenta.items():
            norm.momentum = momentum
