_base_ = "_base_/recipes/pretrain_mscn.py"
from mmext.engine.compose import use_backbone

use_backbone(_base_, "mscn_r50")
