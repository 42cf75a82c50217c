"""A hook that times a run the same way on both stacks, and writes meter.json into its work directory."""

import itertools
import json
from pathlib import Path

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from torch.profiler import ProfilerActivity, profile

from mmext.compat.kineto import silence_profiler
from mmext.engine.machine import most_allocated, settled_clock

_WEIGHED_STEP = 1  # the first in which the optimiser's state exists


@HOOKS.register_module()
class Meter(Hook):
    """Reports the fastest step after the first, or the mean test image after the first, scoring included."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self.marks, self.peak_bytes = [], None

    def before_train_iter(self, runner, batch_idx, data_batch=None) -> None:
        if batch_idx != _WEIGHED_STEP:
            return
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()
        else:
            silence_profiler()
            self.profiler = profile(activities=[ProfilerActivity.CPU], profile_memory=True)
            self.profiler.start()

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None) -> None:
        finished = settled_clock()
        if batch_idx == _WEIGHED_STEP:
            self.peak_bytes = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else self._cpu_peak(runner)
        self.marks.append((finished, settled_clock()))

    def _cpu_peak(self, runner) -> int:
        """The weights, the optimiser's state, and the most that the step allocated on top of them."""
        self.profiler.stop()
        states = [value for state in runner.optim_wrapper.optimizer.state.values() for value in state.values()]
        return most_allocated(self.profiler.profiler) + sum(
            t.nbytes for t in [*runner.model.state_dict().values(), *states]
        )

    def after_train(self, runner) -> None:
        self._write(runner, min(end - start for (_, start), (end, _) in itertools.pairwise(self.marks)))

    def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None) -> None:
        self.marks.append(settled_clock())

    def after_test(self, runner) -> None:
        self._write(runner, (settled_clock() - self.marks[0]) / (len(self.marks) - 1))

    def _write(self, runner, seconds: float) -> None:
        Path(runner.work_dir, "meter.json").write_text(json.dumps(dict(seconds=seconds, peak_bytes=self.peak_bytes)))
