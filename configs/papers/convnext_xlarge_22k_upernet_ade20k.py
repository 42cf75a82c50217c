# The published multi-scale test slides by 341: add --cfg-options "model.test_cfg.stride=(341,341)" to --tta.
_base_ = "../upernet_convnext_tiny_ade20k.py"
from mmext.engine.compose import use_backbone, use_crops

use_backbone(_base_, "convnext_xlarge")
use_crops(_base_, scale=(2560, 640), crop=640, stride=426)
