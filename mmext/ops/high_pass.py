"""MSCN's input filter."""

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur


def high_pass(images: Tensor, sigma: float, kernel_size: int) -> Tensor:
    """Return (..., C, H, W) `images` less their Gaussian blur, reflected at the borders."""
    with torch.autocast(images.device.type, enabled=False):
        return images - gaussian_blur(images, [kernel_size] * 2, [sigma] * 2)
