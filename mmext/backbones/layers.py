"""Layers that several families share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.ops import depthwise_conv2d


class DepthwiseConv2d(nn.Conv2d):
    """A stride-1, same-size depthwise `nn.Conv2d` on `mmext.ops.depthwise_conv2d`."""

    def __init__(self, channels: int, kernel_size: int, bias: bool = True, method: str = "auto") -> None:
        super().__init__(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels, bias=bias)
        self.method = method

    def forward(self, x: Tensor) -> Tensor:
        return depthwise_conv2d(x, self.weight, self.bias, self.method)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of each pixel of an (N, C, H, W) map."""

    def __init__(self, channels: int, eps: float = 1e-6) -> None:
        super().__init__(channels, eps)

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)
        return F.layer_norm(pixels, self.normalized_shape, self.weight, self.bias, self.eps).permute(0, 3, 1, 2)


def channels_last(images: Tensor) -> Tensor:
    """Choose the layout that every later layer inherits: convolutions then need no reordering."""
    return images.contiguous(memory_format=torch.channels_last)


def ramp(rate: float, count: int) -> list[float]:
    """Return `count` drop-path rates, evenly spaced from 0 to `rate`."""
    return [rate * index / max(count - 1, 1) for index in range(count)]


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a Linear layer's parameters to each pixel of an (N, C, H, W) map."""
    if x.is_cpu:  # oneDNN's convolution is up to twice as fast as MKL's matrix product on AMD processors
        return F.conv2d(x, weight[:, :, None, None], bias)
    return F.linear(x.permute(0, 2, 3, 1), weight, bias).permute(0, 3, 1, 2)


def init_truncated_normal(network: nn.Module, kinds: tuple[type[nn.Conv2d | nn.Linear], ...]) -> None:
    for layer in network.modules():
        if isinstance(layer, kinds):
            nn.init.trunc_normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
