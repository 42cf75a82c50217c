"""Skip a step whose gradients are not finite, and stop a run that does not recover."""

from typing import Any

import torch
from mmengine.hooks import Hook

from mmext.errors import Stop
from mmext.registry import HOOKS


def is_diverging(runner: Any) -> bool:
    return any(isinstance(hook, FiniteHook) and hook.streak for hook in runner.hooks)


@HOOKS.register_module()
class FiniteHook(Hook):
    """Judges the gradients, which all processes share, so that all skip and stop together.

    Args:
        patience: Stop after this many skipped steps in a row. float16's loss scale needs about ten.
    """

    priority = "HIGH"

    def __init__(self, patience: int = 20) -> None:
        self.patience, self.streak = patience, 0

    def before_train(self, runner: Any) -> None:
        self.statistics = [buffer for name, buffer in runner.model.named_buffers() if ".running_" in name]
        self.backup = [buffer.clone() for buffer in self.statistics]
        runner.optim_wrapper.optimizer.register_step_pre_hook(self._judge)

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        self.not_finite: Any = True  # a loss scaler may skip the optimiser altogether
        if self.statistics:
            torch._foreach_copy_(self.backup, self.statistics)

    def _judge(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        self.not_finite = ~torch.nn.utils.get_total_norm(grads).isfinite()
        if optimizer.defaults.get("fused"):  # its kernel reads this flag, so the host need not wait for the device
            optimizer.found_inf = self.not_finite.float()  # type: ignore[attr-defined]
        elif self.not_finite:
            optimizer.zero_grad()  # optimisers pass over parameters without a gradient

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        # mmengine has just read the losses for its log, so the device is idle already.
        self.streak = self.streak + 1 if self.not_finite else 0
        if not self.streak:
            return
        if self.statistics:
            torch._foreach_copy_(self.statistics, self.backup)
        step, hub = runner.iter + 1, runner.message_hub
        hub.update_info("skipped_steps", hub.get_info("skipped_steps", 0) + 1)
        runner.logger.warning(f"Step {step} was skipped: its loss or gradients are not finite.")
        if self.streak >= self.patience or (step == runner.max_iters and self.streak >= min(2, step)):
            raise Stop(
                f"The loss has not been finite since step {step - self.streak + 1}, so this run has no score. "
                "Earlier checkpoints are kept. Lower optim_wrapper.optimizer.lr, or train without --amp."
            )
