"""The Triton kernels without a GPU: their results in the interpreter, and what they compile to."""

import importlib.util
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from mmext.ops import depthwise_conv2d
from tests.helpers import ROOT
from tests.ops.test_depthwise import assert_equals_conv2d, operands

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="this torch comes without Triton")

PLANAR, CHANNELS_LAST = torch.contiguous_format, torch.channels_last
ODD_AND_TINY = [
    ((1, 1, 1, 1), (31, 31), PLANAR),
    ((1, 2, 19, 37), (31, 31), CHANNELS_LAST),
    ((1, 2, 9, 16), (27, 29), PLANAR),  # needs no copy
    ((3, 1, 107, 50), (7, 13), PLANAR),  # several tiles of patches, and a split sum
    ((3, 3, 2, 5), (5, 5), CHANNELS_LAST),
    ((1, 2, 33, 1), (9, 1), CHANNELS_LAST),
    ((1, 1, 40, 23), (35, 35), PLANAR),  # several tiles of the weight gradient's product
]


def check_in_interpreter():
    from mmext.ops import depthwise_triton

    torch.use_deterministic_algorithms(True)  # fills new tensors with NaN, which shows any value left unwritten
    # The interpreter lacks bfloat16.
    for dtype, tolerance, cases in ((torch.float16, 1e-3, ODD_AND_TINY), (torch.float32, 1e-5, ODD_AND_TINY[1:3])):
        for shape, kernel, layout in cases:
            inputs = operands(shape, kernel, layout, dtype)
            y = depthwise_conv2d(*inputs, "triton")
            assert y.is_contiguous(memory_format=layout)
            assert_equals_conv2d(y, *inputs, tolerance)

    x, weight, bias = operands((2, 2, 20, 30), (3, 7))
    views = x[:, :, ::2, 3:].transpose(2, 3), weight.transpose(2, 3), bias[:1].expand(2)
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_equals_conv2d(depthwise_conv2d(*views, "triton"), *views)
    with torch.autocast("cpu", torch.float16):
        y = depthwise_conv2d(x, weight, bias, "triton")
    assert_equals_conv2d(y, x, weight, bias, 1e-3)
    assert depthwise_conv2d(x[:0], weight, method="triton").shape == (0, 2, 20, 30)

    many_channels = torch.randn(2, 70, 5, 19).contiguous(memory_format=CHANNELS_LAST)
    planes = depthwise_triton._to_planes(many_channels)
    assert torch.equal(planes, torch.nn.functional.pad(many_channels, (0, 13)))
    assert torch.equal(depthwise_triton._from_planes(planes, like=many_channels), many_channels)


def test_all_three_passes_equal_conv2d_in_the_interpreter():
    """In another process, since Triton reads the switch when it is imported."""
    code = (
        "import sys; from tests.ops.test_depthwise_triton import check_in_interpreter\n"
        "assert 'triton' not in sys.modules, 'importing mmext imports Triton'\n"
        "check_in_interpreter()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.fixture
def compiled(monkeypatch):
    """Return a function that compiles what a layer would launch on the given GPU, and launches nothing."""
    import triton
    from triton.backends.compiler import GPUTarget

    from mmext.ops import depthwise_triton

    launch, kernels = triton.JITFunction.run, []
    monkeypatch.setattr(triton.JITFunction, "run", lambda *a, warmup, **k: kernels.append(launch(*a, warmup=True, **k)))

    def compile_layer(capability, dtype, shape=(2, 128, 128, 128), kernel=31):
        driver = SimpleNamespace(
            get_current_device=lambda: f"sm_{capability}",
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
        monkeypatch.setattr(triton.runtime.driver, "_active", driver)
        x = torch.empty(shape, dtype=dtype, device="meta", memory_format=CHANNELS_LAST)
        weight = torch.empty(shape[1], 1, kernel, kernel, device="meta")
        kernels.clear()
        depthwise_triton.forward(x, weight, None)
        depthwise_triton.backward(x, x, weight, True, True)
        return list(kernels)

    return compile_layer


def products(kernels):
    found = [kernel for kernel in kernels if kernel.name in ("convolve", "correlate")]
    assert len(found) == 3
    return found


@pytest.mark.parametrize(("capability", "instruction"), [(80, "mma.sync"), (90, "wgmma.mma_async")])
@pytest.mark.parametrize(("dtype", "operand"), [("bfloat16", "bf16"), ("float16", "f16"), ("float32", "tf32")])
def test_they_compile_to_tensor_core_instructions(capability, instruction, dtype, operand, compiled, tmp_path):
    from triton import knobs

    for kernel in products(compiled(capability, getattr(torch, dtype))):
        assert re.search(rf"{instruction}\S*\.f32\.{operand}\.{operand}", kernel.asm["ptx"])
        assert "cp.async" in kernel.asm["ptx"] and "ld.global" not in kernel.asm["ptx"]  # every load is pipelined
        assert kernel.metadata.shared <= (227 if capability == 90 else 99) * 1024
        (tmp_path / "cubin").write_bytes(kernel.asm["cubin"])
        assert b" STACK:0 " in subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", "cubin"])  # no spill


def test_float32_stays_exact_when_torch_forbids_tf32(compiled):
    with torch.backends.cudnn.flags(allow_tf32=False):
        for kernel in products(compiled(90, torch.float32)):
            assert "fma.rn.f32" in kernel.asm["ptx"] and "mma." not in kernel.asm["ptx"]


def test_another_image_size_compiles_nothing(compiled):
    sizes = [(2, 128, 128, 128), (1, 128, 200, 336), (3, 128, 1, 17), (16, 256, 97, 1), (64, 128, 1024, 2048)]
    builds = {tuple(kernel.hash for kernel in compiled(90, torch.bfloat16, size)) for size in sizes}
    assert len(builds) == 1


@pytest.mark.parametrize(("dtype", "message"), [(torch.float32, "needs a GPU"), (torch.float64, "not torch.float64")])
def test_what_it_cannot_run_is_named(dtype, message):
    with pytest.raises(ValueError, match=message):
        depthwise_conv2d(*operands((1, 2, 4, 4), (5, 5), dtype=dtype), "triton")
