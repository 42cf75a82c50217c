"""Gaussian blur with a width for each image, and MSCN's input filter."""

import torch
from torch import Tensor
from torch.nn import functional as F


def gaussian_blur(images: Tensor, sigmas: Tensor, kernel_size: int) -> Tensor:
    """Blur each of the (N, C, H, W) `images` by its own sigma, reflecting at the borders.

    torchvision takes one sigma for a batch, and convolves with the square kernel in place of two lines.
    """
    n, c, h, w = images.shape
    offsets = torch.arange(kernel_size, device=images.device) - kernel_size // 2
    taps = (-0.5 * (offsets / sigmas[:, None]) ** 2).softmax(1).to(images.dtype).repeat_interleave(c, dim=0)
    planes = F.pad(images, [kernel_size // 2] * 4, mode="reflect").reshape(1, n * c, -1, w + kernel_size - 1)
    with torch.autocast(images.device.type, enabled=False):
        planes = F.conv2d(planes, taps[:, None, :, None], groups=n * c)
        return F.conv2d(planes, taps[:, None, None, :], groups=n * c).view(n, c, h, w)


def high_pass(images: Tensor, sigma: float, kernel_size: int) -> Tensor:
    """Return (..., C, H, W) `images` less their Gaussian blur."""
    batch = images.reshape(-1, *images.shape[-3:])
    return images - gaussian_blur(batch, batch.new_full((len(batch),), sigma), kernel_size).view(images.shape)
