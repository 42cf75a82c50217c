"""The encoder of Masked Siamese ConvNets (Jing et al., arXiv 2206.07700): torchvision's ResNet-50.

MSCN's high-pass filter belongs to the weights, not to the network. It lives in the data preprocessor,
and only a checkpoint that was trained with it switches it on.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck

from mmext.backbones.base import Backbone
from mmext.backbones.layers import channels_last
from mmext.registry import MODELS


def resnet_stage(source: int, target: int, depth: int, stride: int) -> nn.Sequential:
    shortcut = nn.Sequential(nn.Conv2d(source, target, 1, stride, bias=False), nn.BatchNorm2d(target))
    inner = target // Bottleneck.expansion
    stage = nn.Sequential(
        Bottleneck(source, inner, stride, shortcut), *(Bottleneck(target, inner) for _ in range(depth - 1))
    )
    for layer in stage.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return stage


@MODELS.register_module()
class MSCN(Backbone):
    """A bottleneck ResNet with a 7x7 stem and the stride on the 3x3 convolutions. Nothing is frozen.

    Args:
        widths, depths: Of the four stages; the defaults make ResNet-50.
        c4: Emit the stride-16 map alone, and leave `layer4` for a C4 detector to run on its regions.
        with_cp: Use activation checkpointing even where memory would allow doing without.
    """

    def __init__(
        self,
        widths: Sequence[int] = (256, 512, 1024, 2048),
        depths: Sequence[int] = (3, 4, 6, 3),
        c4: bool = False,
        with_cp: bool = False,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.c4 = c4
        self.widths, self.strides = ((widths[2],), (16,)) if c4 else (tuple(widths), self.strides)
        stem = widths[0] // Bottleneck.expansion
        self.conv1 = nn.Conv2d(3, stem, 7, 2, 3, bias=False)
        nn.init.kaiming_normal_(self.conv1.weight, mode="fan_out", nonlinearity="relu")
        self.bn1 = nn.BatchNorm2d(stem)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = resnet_stage(stem, widths[0], depths[0], stride=1)
        self.layer2 = resnet_stage(widths[0], widths[1], depths[1], stride=2)
        self.layer3 = resnet_stage(widths[1], widths[2], depths[2], stride=2)
        self.last_stage = (widths[2], widths[3], depths[3])
        if not c4:
            self.layer4 = resnet_stage(*self.last_stage, stride=2)
        self.set_activation_checkpointing(with_cp)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        first = self.layer1(self.maxpool(self.bn1(self.conv1(channels_last(images))).relu_()))
        second = self.layer2(first)
        third = self.layer3(second)
        return (third,) if self.c4 else (first, second, third, self.layer4(third))

    def stage_names(self) -> list[list[str]]:
        return [["conv1", "bn1"], *([f"layer{i}"] for i in range(1, 5))]

    def block_names(self) -> list[str]:
        return [name for name, module in self.named_modules() if isinstance(module, Bottleneck)]
