"""The region head of the MoCo protocol's C4 detectors."""

from typing import Any

from torch import Tensor, nn

from mmext.backbones import Backbone
from mmext.backbones.layers import channels_last
from mmext.backbones.mscn import resnet_stage
from mmext.registry import MODELS


@MODELS.register_module()
class C4Head(Backbone):
    """ResNet's `layer4`, from the same weights as the backbone, and one fresh batch norm."""

    output_norms = ("norm",)

    def __init__(self, source: int, target: int, depth: int, init_cfg: dict[str, Any] | None = None) -> None:
        super().__init__(init_cfg)
        self.widths, self.strides = (target,), (32,)
        self.layer4 = resnet_stage(source, target, depth, stride=2)
        self.norm = nn.BatchNorm2d(target)

    def forward(self, regions: Tensor) -> Tensor:
        return self.norm(self.layer4(channels_last(regions))).contiguous()

    def block_names(self) -> list[str]:
        return [f"layer4.{index}" for index in range(len(self.layer4))]
