"""Whole commands down their CUDA branches, with no GPU. tests/gpu checks the same on a real one."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from mmengine.hooks import Hook

import tests.engine.processes  # noqa: F401  (its fork server has done the imports)
from tests.helpers import ROOT, narrow_config, run

pytestmark = pytest.mark.skipif(torch.cuda.is_available() or sys.platform != "linux", reason="needs Linux with no GPU")


def install():
    from tests.compat import simulated_gpu

    torch.set_num_threads(1)
    simulated_gpu.install()


@pytest.fixture(scope="module")
def gpu():
    """Return a function that calls another in the simulation's process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), install) as process:
        yield lambda *job: process.submit(*job).result(timeout=300)


class WatchedStep(Hook):
    waits = []

    def before_train(self, runner):
        from tests.compat.simulated_gpu import seen

        step = runner.model.train_step

        def watched(*args, **kwargs):
            seen.waits.clear()
            losses = step(*args, **kwargs)
            WatchedStep.waits = [f"{path}:{line}" for path, line in seen.waits if path.is_relative_to(ROOT / "mmext")]
            return losses

        runner.model.train_step = watched


def train(folder, data, name, *flags):
    """Return the record, and our lines that made the host wait within the last step."""
    os.chdir(folder)
    torch.use_deterministic_algorithms(False)
    loaders = "train" if name.startswith("pretrain") else "train val"
    more = "".join(f"{stage}_dataloader = dict(num_workers=0)\n" for stage in loaders.split())
    config = narrow_config(name, data, f"{more}custom_hooks = [dict(type='{__name__}.WatchedStep')]")
    record = run("train", config, *flags)
    assert record["environment"]["device"] == "Simulated GPU" and record["skipped_steps"] == 0
    return record, WatchedStep.waits


def mix_devices():
    return torch.ones(2, device="cuda") + torch.arange(2)


def normalised_dtype():
    with torch.autocast("cuda", torch.bfloat16):
        return torch.nn.functional.layer_norm(torch.ones(2, device="cuda").bfloat16(), [2]).dtype


def test_the_simulation_follows_cudas_rules(gpu):
    assert gpu(normalised_dtype) == torch.float32  # a CPU's autocast would leave it bfloat16
    with pytest.raises(RuntimeError, match="both the GPU and the CPU"):
        gpu(mix_devices)


def test_a_deterministic_segmentation_step_never_waits_for_the_device(gpu, tmp_path, data):
    record, waits = gpu(train, tmp_path, data, "upernet_replknet31b_ade20k", "--amp", "--deterministic")
    assert "mIoU" in record["metrics"] and waits == []


@pytest.mark.parametrize(
    ("name", "flags"), [("mask_rcnn_convnext_tiny_coco", ["--deterministic"]), ("faster_rcnn_cvt13_voc", [])]
)
def test_a_detector_trains_and_is_scored(name, flags, gpu, tmp_path, data):
    record, waits = gpu(train, tmp_path, data, name, "--amp", "--iters", 1, *flags)
    assert record["metrics"] and waits  # sampling regions does wait, which shows that the watch works


def test_the_log_does_not_reset_the_recorded_peak(gpu, tmp_path, data):
    record, _ = gpu(train, tmp_path, data, "pretrain_mscn_r50", "--amp")
    assert record["cost"]["peak_memory_bytes"] >= torch.empty(2, 4, 3, 64, 64).nbytes  # the views
