_base_ = "../upernet_convnext_tiny_ade20k.py"
from mmext.engine.compose import use_backbone, use_crops

use_backbone(_base_, "convnext_small")
use_crops(_base_, scale=(2048, 512), crop=512, stride=341)
