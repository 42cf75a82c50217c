import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from mmext.ops import conv3x3, winograd
from tests.helpers import relative_error


def outcomes(convolve, x, weight, bias, grad):
    inputs = [value.clone().requires_grad_() for value in (x, weight, bias)]
    out = convolve(*inputs)
    return out, *torch.autograd.grad(out, inputs, grad)


def reference(x, weight, bias):
    return F.conv2d(x, weight, bias, padding=1)


def operands(n, source, target, h, w):
    return (
        torch.randn(n, source, h, w),
        torch.randn(target, source, 3, 3),
        torch.randn(target),
        torch.randn(n, target, h, w),
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 5)] * 3, *[st.integers(1, 19)] * 2), st.sampled_from([1, 1500, 2**24]), st.booleans())
def test_any_shape_and_chunking_equals_conv2d(shape, chunk_values, channels_last):
    x, *rest = (value.double() for value in operands(*shape))
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_CHUNK_VALUES", chunk_values)
        torch.testing.assert_close(outcomes(winograd.winograd_conv3x3, x, *rest), outcomes(reference, x, *rest))


def test_wide_float32_maps_take_it_and_round_little():
    values = operands(2, 128, 136, 41, 43)
    ours, exact = outcomes(conv3x3, *values), outcomes(reference, *(value.double() for value in values))
    assert "Winograd" in ours[0].grad_fn.name()
    assert max(map(relative_error, ours, exact)) < 3e-6


def test_autocast_keeps_its_own_convolution():
    with torch.autocast("cpu", torch.bfloat16):
        assert conv3x3(*operands(2, 128, 128, 41, 43)[:3]).dtype == torch.bfloat16
