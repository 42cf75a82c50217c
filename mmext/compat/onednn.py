"""Keep depthwise convolutions away from an endless loop in oneDNN."""

import torch
from torch import Tensor


def safe_depthwise_dtype(x: Tensor, weight: Tensor) -> torch.dtype:
    """Return the dtype in which torch can be trusted to finish a depthwise convolution of these two.

    With torch 2.14.1, oneDNN never finishes generating its half-precision channels-last kernel for
    16 channels or fewer and a filter of 15 or more.
    """
    risky = x.is_cpu and x.dtype.itemsize == 2 and max(weight.shape[2:]) > 13
    return torch.float32 if risky else x.dtype
