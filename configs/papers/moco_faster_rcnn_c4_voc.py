# That MSCN was evaluated under this protocol is our assumption.
_base_ = "../_base_/models/faster_rcnn_c4.py"
from mmext.engine.compose import use_backbone, use_data, use_scales

use_backbone(_base_, "mscn_r50")
use_data(
    _base_,
    type="mmext.Voc",
    data_root="data/VOCdevkit",
    train="VOC2007/trainval+VOC2012/trainval",
    val="VOC2007/test",
)
use_scales(_base_, short_sides=range(480, 801, 32))
train_cfg = dict(max_iters=24_000, max_epochs=None, val_interval=6000)
param_scheduler = dict(milestones=(18 / 24, 22 / 24), warmup=100 / 24_000)
train_dataloader = dict(dataset=dict(train_on_difficult=True))  # as detectron2 does
