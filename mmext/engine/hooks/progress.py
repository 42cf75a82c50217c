"""Progress lines that keep coming when steps are slow."""

import time
from typing import Any

from mmengine.hooks import LoggerHook

from mmext.registry import HOOKS


@HOOKS.register_module()
class ProgressHook(LoggerHook):
    """mmengine's logger, which also reports the first and last step, and at least every `seconds`."""

    def __init__(self, seconds: float = 30.0, log_metric_by_epoch: bool = False, **options: Any) -> None:
        super().__init__(log_metric_by_epoch=log_metric_by_epoch, **options)
        self.seconds, self.reported_at = seconds, time.monotonic()
        self.started = self.at_an_end = False

    def _before_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, mode: str = "train") -> None:
        self.at_an_end = mode == "train" and (not self.started or self.is_last_train_iter(runner))
        self.started = True

    def every_n_inner_iters(self, batch_idx: int, n: int) -> bool:
        overdue = time.monotonic() - self.reported_at >= self.seconds
        due = overdue or self.at_an_end or super().every_n_inner_iters(batch_idx, n)
        if due:
            self.reported_at = time.monotonic()
        return due

    def end_of_epoch(self, dataloader: Any, batch_idx: int) -> bool:
        return False  # the training sampler has none
