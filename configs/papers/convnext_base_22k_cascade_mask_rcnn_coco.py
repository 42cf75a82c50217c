_base_ = "../cascade_mask_rcnn_convnext_tiny_coco.py"
from mmext.engine.compose import use_backbone

use_backbone(_base_, "convnext_base")
_base_.model.backbone.init_cfg.checkpoint = "https://dl.fbaipublicfiles.com/convnext/convnext_base_22k_224.pth"
model = dict(backbone=dict(drop_path_rate=0.6))
optim_wrapper = dict(optimizer=dict(lr=1e-4))
