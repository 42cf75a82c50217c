# The 640 recipes keep the base scale of the 512 one.
_base_ = "replknet31b_1k_upernet_ade20k.py"
from mmext.engine.compose import use_crops

use_crops(_base_, scale=(2048, 512), crop=640, stride=426)
_base_.model.backbone.drop_path_rate = 0.3
_base_.model.backbone.init_cfg = dict(
    type="Pretrained",
    checkpoint=None,
    hint="The published run starts from RepLKNet-31B_ImageNet-22K.pth, which has no plain download: "
    "https://drive.google.com/file/d/1PYJiMszZYNrkZOeYwjccvxX8UHMALB7z/view",
)
