# Your own backbone: mmext train upernet_convnext_tiny_ade20k --backbone my_backbone.py --pretrained none
from torch import nn

from mmext.backbones import Backbone
from mmext.registry import MODELS


@MODELS.register_module()
class PlainNet(Backbone):
    def __init__(self, widths=(32, 64, 128, 256), init_cfg=None):
        super().__init__(init_cfg)
        self.widths = widths  # the heads read these; `strides` is (4, 8, 16, 32) unless you set it
        for index, (source, target) in enumerate(zip((3, *widths), widths, strict=False)):
            stride = 2 if index else 4
            conv = nn.Conv2d(source, target, 2 * stride - 1, stride, stride - 1, bias=False)
            self.add_module(f"stage{index}", nn.Sequential(conv, nn.BatchNorm2d(target), nn.ReLU()))

    def forward(self, x):
        return tuple(x := stage(x) for stage in self.children())


backbone = dict(
    model=dict(type="mmext.PlainNet"),
    weights=None,  # or a file, a URL or a Hugging Face id
    segmentation=dict(lr=1e-4, weight_decay=0.05),
    detection=dict(lr=1e-4, weight_decay=0.05, paramwise_cfg=dict(decay_type="stage_wise", decay_rate=0.9)),
)
