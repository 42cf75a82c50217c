"""A 3x3 convolution over upsampled maps, computed at their own resolution."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from mmext.compat.tf32 import resample
from mmext.ops.interpolation import interpolation_matrix
from mmext.ops.winograd import conv3x3


def conv3x3_of_upsampled(
    maps: Sequence[Tensor], weight: Tensor, bias: Tensor | None = None, align_corners: bool = False
) -> Tensor:
    """Return `conv2d(cat(maps resized bilinearly to the first one's size), weight, bias, padding=1)`.

    Mixing channels commutes with resizing. So each of the nine taps mixes a coarse map's channels while
    it is small, and two thin matrix products then resize, shift and add the taps.
    """
    fine_weight, *coarse_weights = weight.split([m.shape[1] for m in maps], dim=1)
    out = conv3x3(maps[0], fine_weight, bias)
    for coarse, kernel in zip(maps[1:], coarse_weights, strict=True):
        out = out.add_(_of_coarse_map(coarse, kernel, align_corners, like=out))
    return out


def _of_coarse_map(coarse: Tensor, kernel: Tensor, align_corners: bool, like: Tensor) -> Tensor:
    (n, channels, height, width), (h, w) = like.shape, coarse.shape[2:]
    coarse = coarse.contiguous(memory_format=torch.channels_last)
    columns = _shifted_matrices(w, width, align_corners, like).permute(1, 2, 0).reshape(width, 3 * w)
    rows = _shifted_matrices(h, height, align_corners, like).transpose(0, 1).reshape(height, 3 * h)

    def widened(kernel_row: Tensor) -> Tensor:
        mixed = F.conv2d(coarse, kernel_row[..., None, None]).permute(0, 2, 3, 1).reshape(n * h, 3 * w, channels)
        return resample(columns, mixed).view(n, h, width * channels)

    kernel_rows = kernel.permute(2, 3, 0, 1).flatten(1, 2)  # (kernel row, kernel column x output channel, input)
    resized = resample(rows, torch.cat([widened(kernel_row) for kernel_row in kernel_rows], dim=1))
    return resized.view(n, height, width, channels).permute(0, 3, 1, 2)


def _shifted_matrices(source: int, target: int, align_corners: bool, like: Tensor) -> Tensor:
    """Return (3, target, source): resize, then read the neighbour at -1, 0 and 1, with zeros outside."""
    padded = F.pad(interpolation_matrix(source, target, align_corners, like), (0, 0, 1, 1)).to(like.dtype)
    return torch.stack([padded[shift : shift + target] for shift in range(3)])
