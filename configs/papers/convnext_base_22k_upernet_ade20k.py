# The published multi-scale test slides by 341: add --cfg-options "model.test_cfg.stride=(341,341)" to --tta.
_base_ = "../upernet_convnext_tiny_ade20k.py"
from mmext.engine.compose import use_backbone, use_crops

use_backbone(_base_, "convnext_base")
_base_.model.backbone.init_cfg.checkpoint = "https://dl.fbaipublicfiles.com/convnext/convnext_base_22k_224.pth"
use_crops(_base_, scale=(2560, 640), crop=640, stride=426)
