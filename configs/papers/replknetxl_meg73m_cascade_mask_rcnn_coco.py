_base_ = "replknet31b_1k_cascade_mask_rcnn_coco.py"
from mmext.engine.compose import use_backbone

use_backbone(_base_, "replknetxl")
optim_wrapper = dict(optimizer=dict(lr=4e-4))
