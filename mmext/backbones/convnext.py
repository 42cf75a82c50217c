"""ConvNeXt (Liu et al., arXiv 2201.03545), with its authors' state-dict keys."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.base import Backbone, Depths, variant
from mmext.backbones.layers import (
    ChannelNorm,
    DepthwiseConv2d,
    channels_last,
    init_truncated_normal,
    pointwise,
    ramp,
)
from mmext.registry import MODELS

# The first stage's width, and the third stage's depth.
VARIANTS = {"tiny": (96, 9), "small": (96, 27), "base": (128, 27), "large": (192, 27), "xlarge": (256, 27)}


class Block(nn.Module):
    def __init__(self, width: int, kernel: int, layer_scale: float, drop_path: float, method: str) -> None:
        super().__init__()
        self.dwconv = DepthwiseConv2d(width, kernel, method=method)
        self.norm = ChannelNorm(width)
        self.pwconv1 = nn.Linear(width, 4 * width)
        self.pwconv2 = nn.Linear(4 * width, width)
        self.gamma = nn.Parameter(torch.full((width,), layer_scale))
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.gelu(pointwise(self.norm(self.dwconv(x)), self.pwconv1.weight, self.pwconv1.bias))
        # Scaling the weights by gamma spares scaling, and storing, the map.
        branch = pointwise(hidden, self.gamma[:, None] * self.pwconv2.weight, self.gamma * self.pwconv2.bias)
        return x + self.drop_path(branch)


@MODELS.register_module()
class ConvNeXt(Backbone):
    """A modernised ResNet with depthwise kernels and LayerNorm.

    Args:
        arch: A key of `VARIANTS`.
        drop_path_rate: The rate of the last block.
        out_norm: Put a LayerNorm on each emitted map. Default: on, as published.
        kernel_sizes: The depthwise kernel of each stage, or one for all.
        widths, depths: Replace the variant's.
        layer_scale: Where `gamma` starts when training from scratch.
        method: See `mmext.ops.depthwise_conv2d`.
        with_cp: Use activation checkpointing even where memory would allow doing without.
    """

    def __init__(
        self,
        arch: str = "tiny",
        drop_path_rate: float = 0.0,
        out_norm: bool | None = None,
        kernel_sizes: int | Sequence[int] = 7,
        widths: Sequence[int] | None = None,
        depths: Sequence[int] | None = None,
        layer_scale: float = 1.0,
        method: str = "auto",
        with_cp: bool = False,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        first_width, third_depth = variant(VARIANTS, arch, "ConvNeXt")
        self.widths = tuple(widths or (first_width << i for i in range(4)))
        depths = depths or (3, 3, third_depth, 3)
        kernels = [kernel_sizes] * 4 if isinstance(kernel_sizes, int) else kernel_sizes
        self.output_norms = [f"norm{i}" for i in range(4)]

        stem = nn.Sequential(nn.Conv2d(3, self.widths[0], 4, 4), ChannelNorm(self.widths[0]))
        self.downsample_layers = nn.ModuleList([stem])
        for source, target in pairwise(self.widths):
            self.downsample_layers.append(nn.Sequential(ChannelNorm(source), nn.Conv2d(source, target, 2, 2)))
        rates = iter(ramp(drop_path_rate, sum(depths)))
        self.stages: Any = nn.ModuleList(
            nn.Sequential(*(Block(width, kernel, layer_scale, next(rates), method) for _ in range(depth)))
            for width, kernel, depth in zip(self.widths, kernels, depths, strict=True)
        )
        for name, width in zip(self.output_norms, self.widths, strict=True):
            self.add_module(name, ChannelNorm(width) if out_norm in (None, True) else nn.Identity())
        init_truncated_normal(self, (nn.Conv2d, nn.Linear))
        self.set_activation_checkpointing(with_cp)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        x, maps = channels_last(images), []
        for downsample, stage, norm in zip(self.downsample_layers, self.stages, self.output_norms, strict=True):
            x = stage(downsample(x))
            maps.append(getattr(self, norm)(x))
        return tuple(maps)

    def stage_names(self) -> list[list[str]]:
        return [["downsample_layers"], *([f"stages.{i}"] for i in range(4))]

    def block_names(self) -> list[str]:
        return [name for name, module in self.named_modules() if isinstance(module, Block)]

    def stage_depths(self) -> Depths:
        """The stages stop at 4 but the heads lie as deep as they do layer-wise: the published runs did so."""
        return Depths(super().stage_depths().modules, self.layer_depths().top)

    def layer_depths(self) -> Depths:
        """The authors' table, in which three blocks of the third stage make a layer."""
        third = {f"stages.2.{j}": 3 + j // 3 for j in range(len(self.stages[2]))}
        last = max(third.values()) + 1
        downsampling = {f"downsample_layers.{i}": depth for i, depth in enumerate((0, 2, 3, last))}
        return Depths(downsampling | {"stages.0": 1, "stages.1": 2, "stages.3": last} | third, last + 1)
