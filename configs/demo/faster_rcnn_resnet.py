# A narrow ResNet, MSCN's encoder, under the protocol of faster_rcnn.py, so that the demo has two rows to compare.
_base_ = "faster_rcnn.py"
from mmext.engine.compose import use_backbone

use_backbone(_base_, "resnet50")

backbone = "resnet_narrow"
model = dict(backbone=dict(widths=(32, 64, 96, 128), depths=(1, 1, 1, 1)))
optim_wrapper = dict(optimizer=dict(lr=3e-3))
