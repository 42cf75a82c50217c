_base_ = "_base_/recipes/faster_rcnn_voc.py"
from mmext.engine.compose import use_backbone

use_backbone(_base_, "cvt13")
