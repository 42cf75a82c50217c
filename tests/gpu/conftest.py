"""The tests that `python -m benchmarks.gpu_check` runs. Its `--rehearse` runs them on the CPU."""

import os

import pytest
import torch


@pytest.fixture(autouse=True)
def device():
    if torch.cuda.is_available():
        return "cuda"
    if "MMEXT_REHEARSE_GPU" not in os.environ:
        pytest.skip("needs a GPU")
    return "cpu"


@pytest.fixture(params=["bfloat16", "float16", "tf32", "float32"])
def precision(request, device):
    """Yield the dtype and the relative error that rounding explains, with torch's TF32 switch set to match."""
    tolerances = {"bfloat16": 1e-2, "float16": 2e-3, "tf32": 3e-3, "float32": 2e-5}
    name = request.param
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=name != "float32"):
        yield getattr(torch, name, torch.float32), tolerances[name]
