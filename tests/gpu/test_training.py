import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from torch.utils._python_dispatch import TorchDispatchMode

from tests.gpu.commands import NO_WORKERS, SEGMENTATION
from tests.helpers import ROOT, narrow_config, run, weights_of

WAITING = "called a synchronizing CUDA operation"


@pytest.mark.parametrize("name", [SEGMENTATION, "upernet_cvt13_ade20k", "mask_rcnn_convnext_tiny_coco"])
def test_a_run_under_autocast(name, data):
    """With a GPU's default loader: forked workers, and a thread that pins their batches."""
    record = run("train", narrow_config(name, data), "--amp", "--work-dir", "run")
    assert "float16" in record["precision"] and record["metrics"] and record["skipped_steps"] == 0
    assert all(tensor.isfinite().all() for tensor in weights_of("run/iter_2.pth").values())


class WouldWait(TorchDispatchMode):
    """For a rehearsal: warns as CUDA's debug mode does, of the operators that bring a value to the host."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output} & set(func.tags) or func is torch.ops.aten.nonzero.default:
            warnings.warn(WAITING, stacklevel=1)
        return func(*args, **kwargs or {})


@contextmanager
def waits_noted(callers):
    """Note each line outside torch and Python's own library that makes the host wait for the GPU."""
    torch_folder = Path(torch.__file__).parent

    def note(message, *_):
        if WAITING in str(message):
            frames = [frame for frame in traceback.extract_stack()[:-1] if frame.name != "__torch_dispatch__"]
            if any(frame.name == "after_train_iter" for frame in frames):
                return  # the step is over, and mmengine has already waited to log its losses
            for frame in reversed(frames):
                path = Path(frame.filename)
                if not (path.is_relative_to(torch_folder) or path.parent == Path(warnings.__file__).parent):
                    return callers.add((path, frame.lineno))

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = note
        if not torch.cuda.is_available():
            with WouldWait():
                yield
            return
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


class WatchedStep(Hook):
    """Watches the third step. The first chooses methods, and the last is saved."""

    callers = set()

    def before_train(self, runner):
        step = runner.train_loop.run_iter

        def watched(batches):
            if runner.iter != 2:
                return step(batches)
            assert not torch.cuda.is_available() or batches[0]["inputs"][0].is_pinned()
            with waits_noted(self.callers):
                step(batches)
                next(runner.model.parameters()).sum().item()  # shows that the watch works

        runner.train_loop.run_iter = watched


@pytest.mark.parametrize(("name", "flags"), [(SEGMENTATION, []), ("upernet_convnext_tiny_ade20k", ["--amp"])])
def test_our_code_never_waits_for_the_gpu_within_a_segmentation_step(name, flags, data):
    WatchedStep.callers.clear()
    hooks = f"custom_hooks = [dict(type='{__name__}.WatchedStep')]"
    run("train", narrow_config(name, data, NO_WORKERS + hooks), "--iters", 5, "--batch-size", 4, *flags)
    assert Path(__file__) in {path for path, _ in WatchedStep.callers}
    assert [f"{path}:{line}" for path, line in WatchedStep.callers if path.is_relative_to(ROOT / "mmext")] == []
