"""A hook that times a run the same way on both stacks, and writes meter.json into its work directory."""

import itertools
import json
import time
from pathlib import Path

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from torch.profiler import ProfilerActivity, profile

_WEIGHED_STEP = 1  # the first in which the optimiser's state exists


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


@HOOKS.register_module()
class Meter(Hook):
    """Reports the fastest step after the first, or the mean test image after the first, scoring included."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self.marks, self.peak_bytes = [], None

    def before_train_iter(self, runner, batch_idx, data_batch=None) -> None:
        if batch_idx == _WEIGHED_STEP and not torch.cuda.is_available():
            self.profiler = profile(activities=[ProfilerActivity.CPU], profile_memory=True)
            self.profiler.start()

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None) -> None:
        finished = _now()
        if batch_idx == _WEIGHED_STEP:
            self.peak_bytes = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else self._cpu_peak(runner)
        self.marks.append((finished, _now()))

    def _cpu_peak(self, runner) -> int:
        """The weights, the optimiser's state, and the most that the step allocated on top of them."""
        self.profiler.stop()
        events = [event for event in self.profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
        changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
        states = [value for state in runner.optim_wrapper.optimizer.state.values() for value in state.values()]
        return max(itertools.accumulate(changes)) + sum(
            t.nbytes for t in [*runner.model.state_dict().values(), *states]
        )

    def after_train(self, runner) -> None:
        self._write(runner, min(end - start for (_, start), (end, _) in itertools.pairwise(self.marks)))

    def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None) -> None:
        self.marks.append(_now())

    def after_test(self, runner) -> None:
        self._write(runner, (_now() - self.marks[0]) / (len(self.marks) - 1))

    def _write(self, runner, seconds: float) -> None:
        Path(runner.work_dir, "meter.json").write_text(json.dumps(dict(seconds=seconds, peak_bytes=self.peak_bytes)))
