"""Layers that several families share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.ops import conv3x3, depthwise_conv2d
from mmext.ops.interpolation import pooled_by_matrices
from mmext.ops.products import times_transposed


class DepthwiseConv2d(nn.Conv2d):
    """A stride-1, same-size depthwise `nn.Conv2d` on `mmext.ops.depthwise_conv2d`."""

    def __init__(self, channels: int, kernel_size: int, bias: bool = True, method: str = "auto") -> None:
        super().__init__(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels, bias=bias)
        self.method = method

    def forward(self, x: Tensor) -> Tensor:
        return depthwise_conv2d(x, self.weight, self.bias, self.method)


class Conv3x3(nn.Conv2d):
    """A dense, stride-1, same-size 3x3 `nn.Conv2d` on `mmext.ops.conv3x3`."""

    def forward(self, x: Tensor) -> Tensor:
        return conv3x3(x, self.weight, self.bias)


class Linear(nn.Linear):
    """An `nn.Linear` on the faster of a CPU's matrix products."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or torch.compiler.is_compiling() or x.numel() == 0:
            return super().forward(x)
        rows = times_transposed(x.reshape(-1, self.in_features), self.weight, self.bias)
        return rows.reshape(*x.shape[:-1], -1).contiguous()


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    """Also trains in torch's deterministic mode, which rejects the usual backward pass on a GPU."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and torch.are_deterministic_algorithms_enabled() and isinstance(self.output_size, int):
            return pooled_by_matrices(x, self.output_size)
        return super().forward(x)


def adopt_layers(model: nn.Module) -> None:
    """Turn torch's plain layers anywhere in `model` into the subclasses above. Parameters and keys stay."""
    for module in model.modules():
        if type(module) is nn.Conv2d:
            shape = module.kernel_size, module.stride, module.padding, module.dilation, module.groups
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and module.padding_mode == "zeros":
                module.__class__ = Conv3x3
        elif type(module) is nn.Linear:
            module.__class__ = Linear
        elif type(module) is nn.AdaptiveAvgPool2d:
            module.__class__ = AdaptiveAvgPool2d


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
    if x.is_cpu:  # for the reason in mmext.ops.products
        return F.conv2d(x, weight[:, :, None, None], bias)
    return F.linear(x.permute(0, 2, 3, 1), weight, bias).permute(0, 3, 1, 2)


def init_truncated_normal(network: nn.Module, kinds: tuple[type[nn.Conv2d | nn.Linear], ...]) -> None:
    for layer in network.modules():
        if isinstance(layer, kinds):
            nn.init.trunc_normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
