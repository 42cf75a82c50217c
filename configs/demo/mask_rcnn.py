# A narrow ConvNeXt under Mask R-CNN, on shapes in COCO's layout.
_base_ = "../mask_rcnn_convnext_tiny_coco.py"
from mmext.engine.compose import use_data, use_scales, use_schedule
from mmext.engine.rcnn_parts import narrow_heads

use_data(
    _base_,
    type="mmext.CocoJson",
    name="Shapes",
    generated=True,
    data_root="work_dirs/demo/data/mask_rcnn",
    metainfo=dict(classes=["disc", "square", "triangle"]),
    train="train2017",
    val="val2017",
)
use_scales(_base_, short_sides=[96], test=(128, 96))
use_schedule(_base_, steps=200, batch=4, warmup=20)
narrow_heads(_base_.model, width=16, regions=32)

backbone = "convnext_narrow"
model = dict(backbone=dict(widths=(16, 32, 48, 64), depths=(1, 1, 1, 1), drop_path_rate=0.0))
optim_wrapper = dict(optimizer=dict(lr=3e-3))
