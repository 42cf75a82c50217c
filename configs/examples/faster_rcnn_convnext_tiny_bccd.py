# Your own detection data in VOC's layout.
# Outside this checkout, write _base_ = "mmext::faster_rcnn_convnext_tiny_voc.py".
_base_ = "../faster_rcnn_convnext_tiny_voc.py"
from mmext.engine.compose import use_data, use_scales, use_schedule

use_data(
    _base_,
    type="mmext.VocFolders",
    name="BCCD",
    data_root="data/BCCD",
    metainfo=dict(classes=["RBC", "WBC", "Platelets"]),
    train="trainval",
    val="test",
)
use_scales(_base_, short_sides=[312], test=(416, 312))
use_schedule(_base_, steps=340, batch=2, warmup=20)

# A short run wants less regularisation and a higher rate than the full recipe, and small images fewer regions.
model = dict(backbone=dict(drop_path_rate=0.1), train_cfg=dict(rcnn=dict(sampler=dict(num=192))))
_base_.model.rpn_head.anchor_generator.scales = [6, 8]  # a platelet is smaller than the usual smallest anchor
optim_wrapper = dict(optimizer=dict(lr=3e-4))
