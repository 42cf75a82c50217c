"""Depthwise convolution as matrix products on tensor cores. Importing this module imports Triton."""

from math import ceil
from typing import NamedTuple

import torch
import triton
from torch import Tensor
from torch.nn import functional as F

from mmext.ops import depthwise_kernels as kernels
from mmext.ops.depthwise_cudnn import uses_tf32

_ROWS, _COLUMNS, _VECTOR = kernels.ROWS.value, kernels.COLUMNS.value, kernels.VECTOR.value
_TRANSPOSE_TILE, _TABLE_TILE = 64, 128
# The weight gradient's sum is split until about this many programs share it, each with at least so many steps.
_ENOUGH_PROGRAMS, _LEAST_STEPS = 256, 16


class _Tiling(NamedTuple):
    """One program multiplies `size` x `depth` by `depth` x 128 a step, with `stages` steps' loads in flight."""

    size: int
    depth: int
    warps: int
    stages: int


# For `convolve` and `correlate`. None spills a register, and on Ampere each fits the 99 KiB of a consumer GPU.
_TILINGS = {
    "half": (_Tiling(128, 64, 8, 3), _Tiling(256, 64, 8, 3)),
    "tf32": (_Tiling(128, 32, 8, 3), _Tiling(64, 32, 8, 3)),
    "ieee": (_Tiling(64, 16, 8, 2), _Tiling(64, 16, 8, 2)),
}


def forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise ValueError(f"method 'triton' takes bfloat16, float16 or float32, not {x.dtype}")
    if x.is_cpu and not triton.knobs.runtime.interpret:
        raise ValueError("method 'triton' needs a GPU, but x is on the CPU")
    if x.numel() == 0:
        return torch.empty_like(x)
    with torch.cuda.device_of(x):  # Triton launches on the current device
        return _from_planes(_convolve(_to_planes(x), weight, bias, flip=False), like=x)


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, for_x: bool, for_weight: bool
) -> tuple[Tensor | None, Tensor | None]:
    if x.numel() == 0:
        return torch.empty_like(x), torch.zeros_like(weight)
    with torch.cuda.device_of(x):
        grad = _to_planes(grad)
        grad_weight = _weight_gradient(grad, _to_planes(x), weight) if for_weight else None
        return _from_planes(_convolve(grad, weight, None, flip=True), like=x) if for_x else None, grad_weight


def _is_channels_last(x: Tensor) -> bool:
    return x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()


def _to_planes(x: Tensor) -> Tensor:
    n, c, h, w = x.shape
    padding = -w % _COLUMNS
    if _is_channels_last(x):
        planes = x.new_empty(n, c, h, w + padding)
        _transpose(x, planes, to_planes=True)
        return planes
    return (F.pad(x, (0, padding)) if padding else x).contiguous()


def _from_planes(planes: Tensor, like: Tensor) -> Tensor:
    if not _is_channels_last(like):
        return planes if planes.shape == like.shape else planes[..., : like.shape[3]]
    pixels = torch.empty_like(like)
    _transpose(pixels, planes, to_planes=False)
    return pixels


def _transpose(pixels: Tensor, planes: Tensor, to_planes: bool) -> None:
    n, c, h, pitch = planes.shape
    programs = n * ceil(c / _TRANSPOSE_TILE) * ceil(h * pitch / _TRANSPOSE_TILE)
    kernels.transpose[programs,](pixels, planes, c, h, pixels.shape[3], pitch // _COLUMNS, to_planes, _TRANSPOSE_TILE)


def _window(weight: Tensor) -> int:
    """Return the columns that a block reads. Its margins are whole vectors."""
    return _COLUMNS + 2 * _VECTOR * ceil(weight.shape[3] // 2 / _VECTOR)


def _arithmetic(x: Tensor) -> tuple[str, _Tiling, _Tiling]:
    """Return Triton's name for the precision of float32 products, and the two tilings."""
    precision = "tf32" if uses_tf32(x) else "ieee"
    return precision, *_TILINGS[precision if x.dtype == torch.float32 else "half"]


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, flip: bool) -> Tensor:
    (n, c, h, pitch), (kh, kw) = x.shape, weight.shape[2:]
    window, blocks = _window(weight), pitch // _COLUMNS
    precision, tiling, _ = _arithmetic(x)
    # The leading zeros, the rows that a patch reads, and room for the last step to overshoot.
    tiles = ceil(((_ROWS + kh + _ROWS - 1) * window + tiling.depth) / _TABLE_TILE)
    table = x.new_empty(c, _VECTOR, tiles * _TABLE_TILE)
    kernels.tabulate[c * tiles,](weight.contiguous(), table, kh, kw, int(flip), tiles, window, _TABLE_TILE)

    y = x.new_empty(x.shape)
    tensors = x, table, None if bias is None else bias.contiguous(), y
    sizes = n, c, h, blocks, kh, table.shape[2] // _VECTOR
    kernels.convolve[c * ceil(n * ceil(h / _ROWS) * blocks / tiling.size),](
        *tensors, *sizes, window, tiling.size, tiling.depth, precision, num_warps=tiling.warps, num_stages=tiling.stages
    )
    return y


def _weight_gradient(grad: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Use no atomic additions, so that the result repeats bit for bit."""
    (n, c, h, pitch), (kh, kw) = x.shape, weight.shape[2:]
    window, blocks, groups = _window(weight), pitch // _COLUMNS, ceil(kh / _ROWS)
    precision, _, tiling = _arithmetic(x)
    length = groups * window
    tile = min(tiling.size, 1 << (length - 1).bit_length())
    programs = c * ceil(length / tile)
    steps = ceil(n * blocks * _ROWS / tiling.depth) * ceil((h + _ROWS - 1) / _ROWS)
    splits = min(ceil(_ENOUGH_PROGRAMS / programs), ceil(steps / _LEAST_STEPS))
    products = x.new_empty(c, splits, _ROWS, _COLUMNS, length, dtype=torch.float32)
    arguments = grad, x, products, n, c, h, blocks, kh, steps, splits, window, tile, tiling.depth, precision
    kernels.correlate[programs * splits,](*arguments, num_warps=tiling.warps, num_stages=tiling.stages)

    per_channel, per_split, per_row = products.stride()[:3]
    diagonals = products.as_strided(
        size=(c, splits, _COLUMNS, groups, _ROWS, kw),
        stride=(per_channel, per_split, length + 1, window, per_row, 1),
        storage_offset=(window - _COLUMNS) // 2 - kw // 2,
    )
    return diagonals.sum((1, 2)).reshape(c, 1, groups * _ROWS, kw)[:, :, :kh]
