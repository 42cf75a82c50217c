"""A dense 3x3 convolution with a quarter of the multiplications: Winograd's F(4x4, 3x3).

cuDNN has this method, but oneDNN has dropped it for x86 processors.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from mmext.ops.products import even_share, is_eager_cpu_float32, outer_sum, times_transposed

_TILE, _WINDOW = 4, 6
_POINTS = _WINDOW**2
# Below these, transforming the maps or the kernels costs more than the products save.
_LEAST_CHANNELS, _LEAST_TILES = 128, 200
_CHUNK_VALUES = 2**24


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """Return the Toom-Cook matrices for a flattened window, kernel and tile."""
    points = torch.tensor([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2], dtype=torch.float64)  # they round less than 0, ±1, ±2

    def powers(count: int) -> Tensor:
        at_infinity = torch.eye(count, dtype=torch.float64)[-1:]
        return torch.cat([points[:, None] ** torch.arange(count), at_infinity])

    window, kernel, tile = (m.contiguous() for m in (powers(_WINDOW).inverse().T, powers(3), powers(_TILE)))
    return torch.kron(window, window), torch.kron(kernel, kernel), torch.kron(tile, tile)


with torch.device("cpu"):
    _OF_WINDOW, _OF_KERNEL, _OF_TILE = _transforms()


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `conv2d(x, weight, bias, padding=1)`, by Winograd's method where that is faster."""
    if is_eager_cpu_float32(x) and x.dtype == weight.dtype and _is_worthwhile(x, weight):
        return winograd_conv3x3(x, weight, bias)
    return F.conv2d(x, weight, bias, padding=1)


def _is_worthwhile(x: Tensor, weight: Tensor) -> bool:
    tiles = x.numel() // x.shape[-3] // _TILE**2
    return x.dim() == 4 and min(weight.shape[:2]) >= _LEAST_CHANNELS and tiles >= _LEAST_TILES


def winograd_conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _Winograd.apply(x, weight, bias)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        out, kernels = _empty_maps(x, len(weight)), _kernel_points(weight)
        for chunk in _chunks(x, weight):
            _convolve(_window_points(x, chunk), kernels, out[chunk])
        return out if bias is None else out.add_(bias[:, None, None])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Both gradients are those of the transposed convolution, so they share the transform of `grad`."""
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        kernels = _kernel_points(weight.flip(2, 3).transpose(0, 1))
        grad_x = _empty_maps(x, x.shape[1]) if for_x else None
        grad_kernels = torch.zeros_like(kernels)
        for chunk in _chunks(x, weight):
            windows = _window_points(grad, chunk)
            if grad_x is not None:
                _convolve(windows, kernels, grad_x[chunk])
            if for_weight:
                _add_outer_products(_tile_points(x[chunk]), windows, grad_kernels)
        grad_weight = (_OF_KERNEL.to(x).T @ grad_kernels.flatten(1)).view(3, 3, *kernels.shape[1:])
        grad_weight = grad_weight.flip(0, 1).permute(3, 2, 0, 1)
        return grad_x, grad_weight if for_weight else None, grad.sum((0, 2, 3)) if for_bias else None


Chunk = tuple[slice, slice, slice]


def _chunks(x: Tensor, weight: Tensor) -> Iterator[Chunk]:
    """Yield even shares of whole images, or of one image's rows of tiles."""
    n, _, h, w = x.shape
    rows = -(-h // _TILE)
    most_rows = max(1, _CHUNK_VALUES // (_POINTS * max(weight.shape[:2]) * -(-w // _TILE)))
    images, step = even_share(n, max(1, most_rows // rows)), _TILE * even_share(rows, most_rows)
    for first in range(0, n, images):
        for top in range(0, h, step):
            yield slice(first, first + images), slice(None), slice(top, min(top + step, h))


def _empty_maps(like: Tensor, channels: int) -> Tensor:
    return torch.empty(len(like), channels, *like.shape[2:], dtype=like.dtype, memory_format=torch.channels_last)


def _kernel_points(weight: Tensor) -> Tensor:
    """Return (point, output channel, input channel)."""
    return (_OF_KERNEL.to(weight) @ weight.reshape(-1, 9).T).view(_POINTS, *weight.shape[:2])


def _window_points(x: Tensor, chunk: Chunk) -> Tensor:
    """Transform the window around each tile of the chunk. Returns (tile, point, channel)."""
    images, _, rows = chunk
    top, bottom = max(rows.start - 1, 0), min(rows.stop + 1, x.shape[2])
    below = rows.stop + 1 - bottom + (rows.start - rows.stop) % _TILE
    padding = 0, 0, 1, 1 + -x.shape[3] % _TILE, top - rows.start + 1, below
    return _transformed(_OF_WINDOW, F.pad(x[images, :, top:bottom].permute(0, 2, 3, 1), padding), _WINDOW)


def _tile_points(x: Tensor) -> Tensor:
    padding = 0, 0, 0, -x.shape[3] % _TILE, 0, -x.shape[2] % _TILE
    return _transformed(_OF_TILE, F.pad(x.permute(0, 2, 3, 1), padding), _TILE)


def _transformed(matrix: Tensor, pixels: Tensor, side: int) -> Tensor:
    squares = pixels.unfold(1, side, _TILE).unfold(2, side, _TILE).permute(0, 1, 2, 4, 5, 3)
    return _each_times(matrix, squares.reshape(-1, side**2, pixels.shape[3]))


def _each_times(matrix: Tensor, squares: Tensor) -> Tensor:
    return torch.bmm(matrix.to(squares).expand(len(squares), -1, -1), squares)


def _convolve(windows: Tensor, kernels: Tensor, out: Tensor) -> None:
    n, channels, h, w = out.shape
    products = times_transposed(windows, kernels.flatten(0, 1), groups=_POINTS)
    tiles = _each_times(_OF_TILE.T, products.reshape(-1, _POINTS, channels))
    tiles = tiles.view(n, -(-h // _TILE), -1, _TILE, _TILE, channels).transpose(2, 3)
    out.copy_(tiles.flatten(3, 4).flatten(1, 2)[:, :h, :w].permute(0, 3, 1, 2))


def _add_outer_products(tiles: Tensor, windows: Tensor, total: Tensor) -> None:
    """One point at a time: oneDNN's grouped weight gradient is twice as slow."""
    for point, part in enumerate(total):
        part += outer_sum(tiles[:, point], windows[:, point])
