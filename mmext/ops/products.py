"""Matrix products as 1x1 convolutions: on AMD processors, oneDNN runs those up to twice as fast as MKL's product."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight


def is_eager_cpu_float32(x: Tensor) -> bool:
    """Whether an operator on `x` may be replaced by our own sequence of these products."""
    captured = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return x.is_cpu and x.dtype == torch.float32 and not (captured or torch.is_autocast_enabled("cpu"))


def even_share(total: int, most: int) -> int:
    """Return the size of the fewest equal chunks of at most `most`."""
    return -(-total // -(-total // most))


def _as_map(rows: Tensor) -> Tensor:
    """One row of pixels. As one column, a prime number of them makes the weight gradient up to 7 times slower."""
    return rows.reshape(1, 1, len(rows), -1).permute(0, 3, 1, 2)


def times_transposed(rows: Tensor, weight: Tensor, bias: Tensor | None = None, groups: int = 1) -> Tensor:
    """Return `rows @ weight.T + bias`; with groups, each share of the columns meets its own share of `weight`."""
    return F.conv2d(_as_map(rows), weight[:, :, None, None], bias, groups=groups).permute(0, 2, 3, 1).flatten(0, 2)


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """Return `left.T @ right`. It is quickest with the wider of the two on the left."""
    shape = left.shape[1], right.shape[1]
    return conv2d_weight(_as_map(right.contiguous()), (*shape, 1, 1), _as_map(left.contiguous())).view(shape)
