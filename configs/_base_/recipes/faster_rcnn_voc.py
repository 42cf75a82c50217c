# The steps, warm-up and scales of the MoCo protocol, on a feature pyramid.
_base_ = "../models/faster_rcnn.py"
from mmext.engine.compose import use_data, use_scales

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
