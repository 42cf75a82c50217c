# A narrow CvT under Faster R-CNN, on shapes in VOC's layout.
_base_ = "../faster_rcnn_cvt13_voc.py"
from mmext.engine.compose import use_data, use_scales, use_schedule
from mmext.engine.rcnn_parts import narrow_heads

use_data(
    _base_,
    type="mmext.VocFolders",
    name="Shapes",
    generated=True,
    data_root="work_dirs/demo/data/faster_rcnn",
    metainfo=dict(classes=["disc", "square", "triangle"]),
    train="trainval",
    val="test",
)
use_scales(_base_, short_sides=[96], test=(128, 96))
use_schedule(_base_, steps=200, batch=4, warmup=20)
narrow_heads(_base_.model, width=16, regions=32)

backbone = "cvt_narrow"
model = dict(backbone=dict(widths=(16, 32, 64), depths=(1, 1, 1), drop_path_rate=0.0))
optim_wrapper = dict(optimizer=dict(lr=3e-3))
