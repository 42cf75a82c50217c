import pytest
import torch

from mmext.ops import depthwise_conv2d
from tests.helpers import relative_error
from tests.ops.test_depthwise import LAYOUTS, assert_equals_conv2d, operands
from tests.ops.test_depthwise_trials import (  # noqa: F401  (they run here with this folder's `device`)
    KERNEL,
    SHAPE,
    test_a_compiled_graph_tries_each_bucket_when_it_runs,
    test_a_trial_inside_a_checkpoint,
    test_a_trial_leaves_no_trace,
    trials,
)
from tests.ops.test_depthwise_triton import ODD_AND_TINY

# RepLKNet's stages with fewer channels, a detection image, and ConvNeXt.
LAYERS = [((2, 16, 128, 128), 31), ((16, 32, 64, 64), 29), ((2, 80, 32, 32), 27), ((2, 128, 16, 16), 13)]
LAYERS += [((1, 16, 200, 336), 31), ((3, 96, 50, 83), 7)]


@pytest.mark.parametrize("method", ["triton", "fft"])
def test_value_and_gradients_equal_conv2d_under_autocast(method, precision, device):
    dtype, tolerance = precision
    if device == "cuda":
        cases = ODD_AND_TINY + [(shape, (k, k), layout) for shape, k in LAYERS for layout in LAYOUTS]
    else:  # Triton's interpreter is slow, and lacks bfloat16
        cases, dtype = ODD_AND_TINY[2:5], torch.float16 if dtype == torch.bfloat16 else dtype
    for shape, kernel, layout in cases:
        inputs = operands(shape, kernel, layout, device=device)
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            y = depthwise_conv2d(*inputs, method)
        assert y.dtype == dtype and y.is_contiguous(memory_format=layout)
        assert_equals_conv2d(y, *inputs, tolerance)


def test_auto_rejects_no_method(precision, device, trials):  # noqa: F811
    dtype, tolerance = precision
    if device == "cpu" and dtype == torch.bfloat16:
        dtype = torch.float16
    inputs = operands((2, 32, 64, 64) if device == "cuda" else SHAPE, KERNEL, torch.channels_last, device=device)
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        y = depthwise_conv2d(*inputs)
    assert_equals_conv2d(y, *inputs, tolerance)
    assert ["using" in line for line in trials()] == [True], trials()


def test_deterministic_mode_repeats_bit_for_bit(device, trials):  # noqa: F811
    torch.use_deterministic_algorithms(True)
    inputs = operands((4, 16, 97, 97) if device == "cuda" else SHAPE, KERNEL, torch.channels_last, device=device)
    first, second = (torch.autograd.grad(depthwise_conv2d(*inputs).square().sum(), inputs) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert ["using triton (the deterministic rule)" in line for line in trials()] == [True], trials()


def test_offsets_beyond_32_bits(device):
    """Only the last image holds anything, and on a GPU all of it lies past element 2**31. It needs 17 GiB."""
    from mmext.ops import depthwise_triton

    images, *shape = (129, 64, 512, 512) if device == "cuda" else (3, 2, 8, 8)
    last, weight, bias = operands((1, *shape), (7, 7), torch.channels_last, torch.float16, device)
    x = torch.empty(images, *shape, dtype=last.dtype, device=device, memory_format=torch.channels_last).zero_()
    last.detach().div_(16)  # its sum of squares must fit float16
    with torch.no_grad():
        x[-1:] = last
        actual = [depthwise_triton.forward(x, weight, bias)[-1:].clone()]
        actual += [depthwise_triton.backward(x, x, weight, True, False)[0][-1:].clone()]
        actual += [depthwise_triton.backward(x, x, weight, False, True)[1]]
    y = depthwise_conv2d(last, weight, bias, "torch")
    expected = y, *torch.autograd.grad(y, (last, weight), last.detach())
    del x
    torch.cuda.empty_cache()  # the other files' tests share the GPU
    assert all(relative_error(*pair) < 1e-2 for pair in zip(actual, expected, strict=True))
