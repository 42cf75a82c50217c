"""Colour jitter for a batch. torchvision's would give every image the same factors in the same order."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale


def _blend(images: Tensor, other: Tensor, factors: Tensor) -> Tensor:
    return images.mul_(factors).add_(other * (1 - factors)).clamp_(0, 255)


def scale_brightness(images: Tensor, factors: Tensor) -> Tensor:
    return images.mul_(factors).clamp_(0, 255)


def scale_contrast(images: Tensor, factors: Tensor) -> Tensor:
    return _blend(images, rgb_to_grayscale(images.mean((2, 3), keepdim=True)), factors)


def scale_saturation(images: Tensor, factors: Tensor) -> Tensor:
    return _blend(images, rgb_to_grayscale(images), factors)


def turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """A hue keeps each pixel's largest and smallest value, and moves it round the hexagon between them."""
    red, green, blue = images.split(1, dim=1)
    largest = images.amax(1, keepdim=True)
    chroma = largest - images.amin(1, keepdim=True)
    # In sixths of a turn, times the chroma. Masks of 0 and 1 are faster than `where` on a CPU.
    not_red, not_green = (largest - red).sign_(), (largest - green).sign_()
    hue = (blue - red).add_(chroma, alpha=2).lerp_((red - green).add_(chroma, alpha=4), not_green)
    hue = (green - blue).lerp_(hue, not_red).div_(chroma.clamp(min=1e-6)).add_(6 * turns)
    # A channel is at its largest within a sixth of its own hue, and at its smallest beyond two.
    away = (hue / 6).sub(torch.arange(3, device=images.device).view(3, 1, 1) / 3)
    away = away.sub_(away.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return torch.addcmul(largest, chroma, away, value=-1, out=images)


_OPERATIONS = (scale_brightness, scale_contrast, scale_saturation, turn_hue)


def jitter(images: Tensor, strengths: Sequence[float], probability: float) -> None:
    """Change the brightness, contrast, saturation and hue of 0-255 RGB `images` in place, in random orders."""
    count = len(images)
    # Drawn on the host, so that picking images never waits for the device.
    chosen, order = torch.rand(count) < probability, torch.rand(count, 4).argsort(1)
    ranges = [(max(0.0, 1 - strength), 1 + strength) for strength in strengths[:3]] + [(-strengths[3], strengths[3])]
    amounts = [torch.empty(count, 1, 1, 1).uniform_(*bounds).to(images, non_blocking=True) for bounds in ranges]
    for place in order.T:
        for kind, operation in enumerate(_OPERATIONS):
            picked = torch.nonzero(chosen & (place == kind))[:, 0].to(images.device, non_blocking=True)
            if len(picked):
                images.index_copy_(0, picked, operation(images.index_select(0, picked), amounts[kind][picked]))
