_base_ = "../cascade_mask_rcnn_convnext_tiny_coco.py"
from mmext.engine.compose import use_backbone

use_backbone(_base_, "convnext_small")
