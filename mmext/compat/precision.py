"""Keep half precision away from code that was written for float32."""

import torch
from torch import Tensor


def widened(x: Tensor) -> Tensor:
    """Return `x` in float32, or as it is if it is wider."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
