_base_ = "_base_/recipes/upernet_voc12.py"
from mmext.engine.compose import use_backbone

use_backbone(_base_, "mscn_r50")
