"""Bilinear resizing as one matrix an axis."""

import torch
from torch import Tensor
from torch.nn import functional as F


def interpolation_matrix(source: int, target: int, align_corners: bool, like: Tensor) -> Tensor:
    """Return the (target, source) matrix by which `interpolate` resizes one axis, on `like`'s device."""
    basis = torch.eye(source, dtype=torch.promote_types(like.dtype, torch.float32), device=like.device)
    return F.interpolate(basis[None], size=target, mode="linear", align_corners=align_corners)[0].T
