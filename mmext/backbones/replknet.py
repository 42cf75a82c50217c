"""RepLKNet (Ding et al., arXiv 2203.06717), with its authors' state-dict keys."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mmext.backbones.base import Backbone, Depths, InputSpec, variant
from mmext.backbones.layers import DepthwiseConv2d, channels_last, ramp
from mmext.backbones.recompute import gelu_then
from mmext.registry import MODELS


@dataclass(frozen=True)
class Variant:
    kernels: Sequence[int]
    widths: Sequence[int] = (128, 256, 512, 1024)
    small_kernel: int | None = 5
    depthwise_ratio: float = 1.0
    out_norm: bool = False
    input_spec: InputSpec = Backbone.input_spec


VARIANTS = {
    "3": Variant((3, 3, 3, 3), small_kernel=None),
    "7": Variant((7, 7, 7, 7)),
    "13": Variant((13, 13, 13, 13)),
    "25": Variant((25, 25, 25, 13)),
    "31B": Variant((31, 29, 27, 13)),
    "31L": Variant((31, 29, 27, 13), (192, 384, 768, 1536)),
    "XL": Variant(
        (27, 27, 27, 13),
        (256, 512, 1024, 2048),
        small_kernel=None,
        depthwise_ratio=1.5,
        out_norm=True,
        input_spec=InputSpec((127.5,) * 3, (127.5,) * 3),
    ),
}


class ConvBN(nn.Module):
    def __init__(self, conv: nn.Conv2d, relu: bool = False) -> None:
        super().__init__()
        self.conv = conv
        self.bn: Any = nn.BatchNorm2d(conv.out_channels)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn(self.conv(x))
        return x.relu_() if self.relu else x

    def fold(self) -> nn.Conv2d:
        """Move the norm into the convolution, and return that."""
        if not isinstance(self.bn, nn.Identity):
            self.conv, self.bn = fuse_conv_bn_eval(self.conv.eval(), self.bn.eval()), nn.Identity()
        return self.conv


def _pointwise(source: int, target: int, relu: bool = False) -> ConvBN:
    return ConvBN(nn.Conv2d(source, target, 1, bias=False), relu)


def _depthwise3x3(width: int, stride: int) -> ConvBN:
    return ConvBN(nn.Conv2d(width, width, 3, stride, 1, groups=width, bias=False), relu=True)


class LargeKernel(nn.Module):
    """A large depthwise kernel, with a small one beside it until they are merged."""

    def __init__(self, width: int, kernel: int, small_kernel: int | None, method: str) -> None:
        super().__init__()
        self.lkb_origin = ConvBN(DepthwiseConv2d(width, kernel, bias=False, method=method))
        if small_kernel:
            self.small_conv = ConvBN(DepthwiseConv2d(width, small_kernel, bias=False, method=method))

    def forward(self, x: Tensor) -> Tensor:
        total, *rest = (branch(x) for branch in self.children())
        return total + rest[0] if rest else total

    @torch.no_grad()
    def merge(self) -> None:
        if hasattr(self, "lkb_reparam"):
            return
        merged: Any = self.lkb_origin.fold()
        del self.lkb_origin
        if hasattr(self, "small_conv"):
            small: Any = self.small_conv.fold()
            merged.weight += F.pad(small.weight, [(merged.kernel_size[0] - small.kernel_size[0]) // 2] * 4)
            merged.bias += small.bias
            del self.small_conv
        self.lkb_reparam = merged


class RepLKBlock(nn.Module):
    def __init__(self, width: int, inner: int, large_kernel: LargeKernel, drop_path: float) -> None:
        super().__init__()
        self.prelkb_bn = nn.BatchNorm2d(width)
        self.pw1 = _pointwise(width, inner, relu=True)
        self.large_kernel = large_kernel
        self.pw2 = _pointwise(inner, width)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.drop_path(self.pw2(self.large_kernel(self.pw1(self.prelkb_bn(x))).relu_()))


class ConvFFN(nn.Module):
    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__()
        self.preffn_bn = nn.BatchNorm2d(width)
        self.pw1 = _pointwise(width, 4 * width)
        self.pw2 = _pointwise(4 * width, width)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        branch = gelu_then(self.pw2.conv, self.pw1(self.preffn_bn(x)))
        return x + self.drop_path(self.pw2.bn(branch))


@torch.no_grad()
def _absorb_input_norm(block: nn.Module, name: str) -> None:
    """Move the norm called `name` into the unpadded 1x1 convolution that follows it."""
    norm: Any = getattr(block, name)
    if isinstance(norm, nn.Identity):
        return
    conv: Any = block.get_submodule("pw1.conv")
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    conv.bias += conv.weight.flatten(1) @ (norm.bias - norm.running_mean * scale)
    conv.weight *= scale[:, None, None]
    setattr(block, name, nn.Identity())


class Stage(nn.Module):
    def __init__(self, blocks: list[nn.Module], norm: nn.Module) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*blocks)
        self.norm = norm


@MODELS.register_module()
class RepLKNet(Backbone):
    """A convolutional network with depthwise kernels of up to 31x31.

    Args:
        arch: A key of `VARIANTS`.
        drop_path_rate: The rate of the last pair of blocks.
        out_norm: Put a batch norm on each emitted map. Default: the published choice.
        widths: Replaces the variant's widths.
        depths: Pairs of blocks in each stage.
        method: See `mmext.ops.depthwise_conv2d`.
        merged: Build with merged kernels, to load weights that were saved so.
        with_cp: Use activation checkpointing even where memory would allow doing without.
    """

    def __init__(
        self,
        arch: str = "31B",
        drop_path_rate: float = 0.0,
        out_norm: bool | None = None,
        widths: Sequence[int] | None = None,
        depths: Sequence[int] = (2, 2, 18, 2),
        method: str = "auto",
        merged: bool = False,
        with_cp: bool = False,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        spec = variant(VARIANTS, arch, "RepLKNet")
        self.widths = tuple(widths or spec.widths)
        self.input_spec = spec.input_spec
        self.output_norms = [f"stages.{i}.norm" for i in range(4)]
        out_norm = spec.out_norm if out_norm is None else out_norm

        first = self.widths[0]
        self.stem = nn.Sequential(
            ConvBN(nn.Conv2d(3, first, 3, 2, 1, bias=False), relu=True),
            _depthwise3x3(first, stride=1),
            _pointwise(first, first, relu=True),
            _depthwise3x3(first, stride=2),
        )
        self.stages: Any = nn.ModuleList()
        rates = iter(ramp(drop_path_rate, sum(depths)))
        for width, kernel, depth in zip(self.widths, spec.kernels, depths, strict=True):
            inner = int(width * spec.depthwise_ratio)
            blocks: list[nn.Module] = []
            for _ in range(depth):
                rate, large_kernel = next(rates), LargeKernel(inner, kernel, spec.small_kernel, method)
                blocks += [RepLKBlock(width, inner, large_kernel, rate), ConvFFN(width, rate)]
            self.stages.append(Stage(blocks, nn.BatchNorm2d(width) if out_norm else nn.Identity()))
        self.transitions = nn.ModuleList(
            nn.Sequential(_pointwise(source, target, relu=True), _depthwise3x3(target, stride=2))
            for source, target in pairwise(self.widths)
        )
        if merged:
            self.merge_kernels()
        self.set_activation_checkpointing(with_cp)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        x, maps = channels_last(images), []
        for entry, stage in zip([self.stem, *self.transitions], self.stages, strict=True):
            x = stage.blocks(entry(x))
            maps.append(stage.norm(x))
        return tuple(maps)

    def stage_names(self) -> list[list[str]]:
        stages = [[f"stages.{i}.blocks", f"transitions.{i}"] for i in range(3)]
        return [["stem"], *stages, ["stages.3.blocks"]]

    def block_names(self) -> list[str]:
        blocks = [name for name, module in self.named_modules() if isinstance(module, RepLKBlock | ConvFFN)]
        return ["stem", *blocks]

    def layer_depths(self) -> Depths:
        """The authors' table, in which two pairs of the third stage make a layer."""
        third = {f"stages.2.blocks.{j}": 3 + j // 4 for j in range(len(self.stages[2].blocks))}
        last = max(third.values())
        rest = {"transitions.2": last, "stages.3.blocks": last + 1}
        return Depths(self.stage_depths().modules | third | rest, last + 2)

    def merge_kernels(self) -> Self:
        """Merge each large kernel with its small one and their norms. For eval mode; cannot be undone."""
        for module in list(self.modules()):
            if isinstance(module, LargeKernel):
                module.merge()
        return self

    def fold_batch_norms(self) -> Self:
        """Merge the kernels and move every norm but the output norms into a convolution. For eval mode."""
        modules = list(self.merge_kernels().modules())
        for module in modules:
            if isinstance(module, ConvBN):
                module.fold()
        for module in modules:
            if isinstance(module, RepLKBlock | ConvFFN):
                _absorb_input_norm(module, "prelkb_bn" if isinstance(module, RepLKBlock) else "preffn_bn")
        return self

    def for_inference(self) -> nn.Module:
        return copy.deepcopy(self).eval().fold_batch_norms()
