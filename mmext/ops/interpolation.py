"""Bilinear resizing and adaptive pooling as one matrix an axis."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

# Full-size logits held at once: on a CPU, few enough to stay in cache; on a GPU, enough to hide the launches.
_STRIP_VALUES = {"cpu": 2**20}
_DEFAULT_STRIP_VALUES = 2**25


def strip_rows(like: Tensor, values_in_row: int) -> int:
    return max(1, _STRIP_VALUES.get(like.device.type, _DEFAULT_STRIP_VALUES) // values_in_row)


def _basis(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=torch.promote_types(like.dtype, torch.float32), device=like.device)[None]


def interpolation_matrix(source: int, target: int, align_corners: bool, like: Tensor) -> Tensor:
    """Return the (target, source) matrix by which `interpolate` resizes one axis, on `like`'s device."""
    return resized_rows(_basis(source, like)[0], target, align_corners)


def stitching_matrix(source: int, windows: Sequence[slice], align_corners: bool, like: Tensor) -> Tensor:
    """Return the matrix that resizes each equal part of an axis onto its window, and averages where windows overlap."""
    resize = interpolation_matrix(source // len(windows), windows[0].stop - windows[0].start, align_corners, like)
    matrix = torch.cat([F.pad(resize, (0, 0, one.start, windows[-1].stop - one.stop)) for one in windows], dim=1)
    return matrix / matrix.sum(1, keepdim=True).round()  # each window's weights add up to 1


def resized_rows(matrix: Tensor, rows: int, align_corners: bool) -> Tensor:
    return F.interpolate(matrix.T[None], size=rows, mode="linear", align_corners=align_corners)[0].T


def pooled_by_matrices(x: Tensor, size: int) -> Tensor:
    """Return `adaptive_avg_pool2d(x, size)`, whose own backward pass is not repeatable on a GPU."""
    rows, columns = (F.adaptive_avg_pool1d(_basis(side, x), size)[0].to(x.dtype) for side in x.shape[2:])
    return rows.T @ x @ columns
