from unittest import mock

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from mmext.ops import conv3x3_of_upsampled, interpolation, upsampled_cross_entropy

sizes = st.tuples(st.integers(1, 23), st.integers(1, 23))


def resized(x, size, align_corners):
    return F.interpolate(x, size, mode="bilinear", align_corners=align_corners)


def noise(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@given(st.lists(sizes, min_size=1, max_size=4), st.booleans())
def test_conv_equals_resize_concatenate_convolve(map_sizes, align_corners):
    maps = [noise(2, 2 + level, *size) for level, size in enumerate(map_sizes)]
    weight, bias = noise(3, sum(x.shape[1] for x in maps), 3, 3), noise(3)
    expected = F.conv2d(torch.cat([resized(x, map_sizes[0], align_corners) for x in maps], 1), weight, bias, padding=1)
    actual, grad = conv3x3_of_upsampled(maps, weight, bias, align_corners), torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, [*maps, weight, bias], grad) for y in (actual, expected)))


@given(sizes, st.tuples(st.integers(1, 70), st.integers(1, 30)), st.booleans(), st.sampled_from([1, 400, 10**6]))
def test_loss_equals_resize_then_cross_entropy(source, target, align_corners, strip_values):
    logits, labels = noise(2, 5, *source), torch.randint(6, (2, *target))
    labels[labels == 5] = 255
    full = resized(logits, target, align_corners)
    expected = F.cross_entropy(full, labels, ignore_index=255, reduction="sum")
    with mock.patch.dict(interpolation._STRIP_VALUES, cpu=strip_values):
        actual, correct = upsampled_cross_entropy(logits, labels, 255, align_corners)
    torch.testing.assert_close(actual, expected)
    assert correct == (full.argmax(1) == labels).sum()
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, logits) for loss in (actual, expected)))
