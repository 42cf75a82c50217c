import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from mmext.ops import depthwise_conv2d, depthwise_fft
from mmext.ops.depthwise import choose_method
from tests.helpers import relative_error

METHODS = ("auto", "torch", "direct", "fft")
LAYOUTS = (torch.contiguous_format, torch.channels_last)
odd = st.integers(0, 15).map(lambda half: 2 * half + 1)


def operands(shape, kernel, layout=torch.contiguous_format, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randn(size, generator=generator, dtype=dtype) for size in (shape, (shape[1], 1, *kernel), shape[1:2])
    )
    return [tensor.to(device).requires_grad_() for tensor in (x.contiguous(memory_format=layout), weight, bias)]


def assert_equals_conv2d(y, x, weight, bias, tolerance=1e-5):
    exact = [tensor.detach().double().contiguous().requires_grad_() for tensor in (x, weight, bias)]
    expected = F.conv2d(*exact, padding="same", groups=x.shape[1])
    grad = torch.rand(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    ours = y, *torch.autograd.grad(y, (x, weight, bias), grad)
    theirs = expected, *torch.autograd.grad(expected, exact, grad.double())
    errors = list(map(relative_error, ours, theirs))
    assert all(error < tolerance for error in errors), errors


@pytest.mark.parametrize("method", METHODS)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 36), st.integers(1, 36)),
    kernel=st.tuples(odd, odd),
    layout=st.sampled_from(LAYOUTS),
)
def test_value_and_gradients_equal_conv2d(method, shape, kernel, layout):
    inputs = operands(shape, kernel, layout)
    assert_equals_conv2d(depthwise_conv2d(*inputs, method), *inputs)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("kernel", "method"), [(31, "fft"), (13, "direct"), (5, "direct"), (3, "torch")])
def test_auto_on_maps_of_several_chunks_keeps_the_layout(kernel, method, layout, monkeypatch):
    monkeypatch.setitem(depthwise_fft._CHUNK_VALUES, "cpu", 80_000)
    inputs = operands((2, 23, 57, 71), (kernel, kernel), layout)
    assert choose_method(*inputs[:2]) == method
    y = depthwise_conv2d(*inputs)
    assert y.is_contiguous(memory_format=layout)
    assert_equals_conv2d(y, *inputs)


@pytest.mark.parametrize("method", METHODS)
def test_a_strided_view(method):
    x, weight, bias = operands((2, 4, 20, 30), (7, 7))
    view = x[:, :, ::2, 3:].transpose(2, 3)
    assert_equals_conv2d(depthwise_conv2d(view, weight, bias, method), view, weight, bias)


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_gradcheck(method):
    inputs = operands((2, 2, 4, 6), (9, 5), dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda *inputs: depthwise_conv2d(*inputs, method), inputs)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_opcheck(method, layout):
    report = torch.library.opcheck(torch.ops.mmext.depthwise_conv2d, (*operands((2, 3, 9, 8), (5, 5), layout), method))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("method", METHODS)
def test_autocast_gives_bfloat16_and_float32_gradients(method):
    inputs = operands((2, 20, 24, 24), (13, 13), torch.channels_last)
    with torch.autocast("cpu"):
        y = depthwise_conv2d(*inputs, method)
    assert y.dtype == torch.bfloat16
    assert_equals_conv2d(y, *inputs, tolerance=1e-2)


def test_compiles_to_one_graph_for_any_size():
    compiled = torch.compile(depthwise_conv2d, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in ((2, 8, 30, 33), (2, 8, 41, 29)):
        inputs = operands(shape, (31, 31))
        assert_equals_conv2d(compiled(*inputs), *inputs)


def test_the_shape_on_which_onednn_hangs_finishes():
    code = (
        "import torch; from mmext.ops.depthwise import depthwise_conv2d\n"
        "x = torch.ones(2, 16, 32, 32).bfloat16().contiguous(memory_format=torch.channels_last)\n"
        "print(int(depthwise_conv2d(x, torch.ones(16, 1, 15, 15).bfloat16(), method='torch').max()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], timeout=90, text=True) == "225\n"


@pytest.mark.parametrize(
    ("weight", "method", "message"),
    [((3, 1, 4, 4), "auto", "odd"), ((4, 1, 3, 3), "auto", "expected"), ((3, 1, 3, 3), "cutlass", "method")],
)
def test_bad_arguments_are_named(weight, method, message):
    with pytest.raises(ValueError, match=message):
        depthwise_conv2d(torch.zeros(1, 3, 8, 8), torch.zeros(weight), method=method)
