"""torch's own passes, which are cuDNN's on a GPU, for a compiled graph that learns its method only when it runs."""

import torch
from torch import Tensor

from mmext.ops.depthwise_direct import forward

__all__ = ["backward", "forward", "uses_tf32"]


def uses_tf32(x: Tensor) -> bool:
    """Return whether torch's switch lets a GPU convolve `x` in TF32."""
    return x.dtype == torch.float32 and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, for_x: bool, for_weight: bool
) -> tuple[Tensor | None, Tensor | None]:
    padding = [weight.shape[2] // 2, weight.shape[3] // 2]
    return torch.ops.aten.convolution_backward(
        grad,
        x,
        weight.to(x.dtype),
        None,
        [1, 1],
        padding,
        [1, 1],
        False,
        [0, 0],
        x.shape[1],
        [for_x, for_weight, False],
    )[:2]
