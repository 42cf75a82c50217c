"""All three passes of a depthwise convolution as forward convolutions.

On a CPU, torch's forward pass is fast at any kernel size, but its weight gradient only at 3x3.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmext.compat.onednn import safe_depthwise_dtype
from mmext.compat.precision import widened

# From this map size on, a call for each channels-last image costs less than transposing the batch.
_LEAST_AREA_TO_KEEP_LAYOUT = 2048


def forward(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    dtype = safe_depthwise_dtype(x, weight)
    padding = weight.shape[2] // 2, weight.shape[3] // 2
    if dtype == x.dtype == weight.dtype:
        return F.conv2d(x, weight, bias, padding=padding, groups=x.shape[1])
    with torch.autocast(x.device.type, enabled=False):
        bias = None if bias is None else bias.to(dtype)
        return F.conv2d(x.to(dtype), weight.to(dtype), bias, padding=padding, groups=x.shape[1]).to(x.dtype)


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, for_x: bool, for_weight: bool
) -> tuple[Tensor | None, Tensor | None]:
    grad_x = forward(grad, weight.flip(2, 3)) if for_x else None
    return grad_x, _weight_gradient(grad, x, weight) if for_weight else None


def _weight_gradient(grad: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Slide each map of `grad`, as a kernel, over its own map of `x`, and add up the batch."""
    n, c, h, w = x.shape
    x, grad = widened(x), widened(grad)
    padding = weight.shape[2] // 2, weight.shape[3] // 2
    with torch.autocast(x.device.type, enabled=False):
        if x.is_contiguous() or h * w < _LEAST_AREA_TO_KEEP_LAYOUT:
            maps, kernels = x.contiguous().view(1, n * c, h, w), grad.contiguous().view(n * c, 1, h, w)
            each = F.conv2d(maps, kernels, padding=padding, groups=n * c)
        else:
            each = torch.cat([F.conv2d(x[i : i + 1], grad[i, :, None], padding=padding, groups=c) for i in range(n)])
    return each.reshape(n, *weight.shape).sum(0)
