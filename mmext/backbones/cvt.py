"""CvT (Wu et al., arXiv 2103.15808), with its authors' state-dict keys.

No dense variant is published. The output norms and the pooled fourth map are our choice.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.base import Backbone, variant
from mmext.backbones.layers import ChannelNorm, Linear, channels_last, init_truncated_normal, ramp
from mmext.ops import attention
from mmext.registry import MODELS

_HEAD_WIDTH = 64


@dataclass(frozen=True)
class Variant:
    widths: Sequence[int]
    depths: Sequence[int]
    drop_path_rate: float


VARIANTS = {
    "13": Variant((64, 192, 384), (1, 2, 10), 0.1),
    "21": Variant((64, 192, 384), (1, 4, 16), 0.1),
    "W24": Variant((192, 768, 1024), (2, 2, 20), 0.3),
}


def _to_map(tokens: Tensor, size: Sequence[int]) -> Tensor:
    return tokens.unflatten(1, size).permute(0, 3, 1, 2)


def _to_tokens(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def quick_gelu(x: Tensor) -> Tensor:
    return F.silu(1.702 * x).div_(1.702)  # stores one map in place of two


def _conv_projection(width: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(width, width, 3, stride, 1, groups=width, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(width)))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // _HEAD_WIDTH)
        self.scale = width**-0.5  # of the whole width, not of a head: the published weights expect it
        self.conv_proj_q = _conv_projection(width, stride=1)
        self.conv_proj_k = _conv_projection(width, stride=2)
        self.conv_proj_v = _conv_projection(width, stride=2)
        self.proj_q, self.proj_k, self.proj_v, self.proj = (Linear(width, width) for _ in range(4))

    def forward(self, tokens: Tensor, size: Sequence[int]) -> Tensor:
        area = size[0] * size[1]
        class_token, pixels = tokens.split([tokens.shape[1] - area, area], dim=1)
        x = channels_last(_to_map(pixels, size))

        def project(conv: nn.Module, linear: nn.Module) -> Tensor:
            projected = _to_tokens(conv(x))
            if class_token.shape[1]:
                projected = torch.cat([class_token, projected], dim=1)
            # The fused kernels, which never store the scores, need each head's values side by side.
            return linear(projected).unflatten(2, (self.heads, -1)).transpose(1, 2)

        attended = attention(
            project(self.conv_proj_q, self.proj_q),
            project(self.conv_proj_k, self.proj_k),
            project(self.conv_proj_v, self.proj_v),
            scale=self.scale,
        )
        return self.proj(attended.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(quick_gelu(self.fc1(tokens)))


class Block(nn.Module):
    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__()
        self.norm1, self.attn = nn.LayerNorm(width), Attention(width)
        self.norm2, self.mlp = nn.LayerNorm(width), Mlp(width)
        self.drop_path = DropPath(drop_path)

    def forward(self, tokens: Tensor, size: Sequence[int]) -> Tensor:
        tokens = tokens + self.drop_path(self.attn(self.norm1(tokens), size))
        return tokens + self.drop_path(self.mlp(self.norm2(tokens)))


class Stage(nn.Module):
    def __init__(self, embedding: nn.Conv2d, drop_paths: list[float], class_token: bool) -> None:
        super().__init__()
        width = embedding.out_channels
        self.patch_embed = nn.Sequential(OrderedDict(proj=embedding, norm=ChannelNorm(width, eps=1e-5)))
        self.cls_token = None
        if class_token:  # the pixels attend to it, so dense models need it too
            self.cls_token = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, 1, width), std=0.02))
        self.blocks = nn.ModuleList(Block(width, rate) for rate in drop_paths)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patch_embed(x)
        size, tokens = tuple(x.shape[2:]), _to_tokens(x)
        if self.cls_token is not None:
            tokens = torch.cat([self.cls_token.expand(len(x), -1, -1), tokens], dim=1)
        for block in self.blocks:
            tokens = block(tokens, size)
        return channels_last(_to_map(tokens[:, -size[0] * size[1] :], size))


@MODELS.register_module()
class CvT(Backbone):
    """A three-stage transformer with convolutional projections. The fourth map is the third, max-pooled.

    Args:
        arch: A key of `VARIANTS`.
        drop_path_rate: The rate of the last block; only the third stage drops. Default: as in pretraining.
        out_norm: Put a LayerNorm on each stage's emitted map. Default: on.
        widths, depths: Replace the variant's, for the three stages.
        with_cp: Use activation checkpointing even where memory would allow doing without.
    """

    def __init__(
        self,
        arch: str = "13",
        drop_path_rate: float | None = None,
        out_norm: bool | None = None,
        widths: Sequence[int] | None = None,
        depths: Sequence[int] | None = None,
        with_cp: bool = False,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        spec = variant(VARIANTS, arch, "CvT")
        first, second, third = widths or spec.widths
        depths = depths or spec.depths
        rate = spec.drop_path_rate if drop_path_rate is None else drop_path_rate
        self.widths = (first, second, third, third)
        self.output_norms = [f"norm{i}" for i in range(3)]

        self.stage0 = Stage(nn.Conv2d(3, first, 7, 4, 2), [0.0] * depths[0], class_token=False)
        self.stage1 = Stage(nn.Conv2d(first, second, 3, 2, 1), [0.0] * depths[1], class_token=False)
        self.stage2 = Stage(nn.Conv2d(second, third, 3, 2, 1), ramp(rate, depths[2]), class_token=True)
        for name, width in zip(self.output_norms, self.widths, strict=False):
            self.add_module(name, ChannelNorm(width, eps=1e-5) if out_norm in (None, True) else nn.Identity())
        init_truncated_normal(self, (nn.Linear,))
        self.set_activation_checkpointing(with_cp)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        x, maps = channels_last(images), []
        for stage, norm in zip((self.stage0, self.stage1, self.stage2), self.output_norms, strict=True):
            x = stage(x)
            maps.append(getattr(self, norm)(x))
        return *maps, F.max_pool2d(maps[-1], 2, ceil_mode=True)

    def block_names(self) -> list[str]:
        return [name for name, module in self.named_modules() if isinstance(module, Block)]
