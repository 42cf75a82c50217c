_base_ = "_base_/recipes/faster_rcnn_coco.py"
from mmext.engine.compose import use_backbone

use_backbone(_base_, "convnext_tiny")
