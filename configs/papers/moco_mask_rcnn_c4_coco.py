# The 1x schedule; MoCo's own config is twice as long. That MSCN used this one is our assumption.
_base_ = "../_base_/models/mask_rcnn_c4.py"
from mmext.engine.compose import use_backbone, use_data, use_scales, use_schedule

use_backbone(_base_, "mscn_r50")
use_data(_base_, type="mmext.Coco", data_root="data/coco", train="train2017", val="val2017")
use_scales(_base_, short_sides=range(640, 801, 32))
use_schedule(_base_, steps=90_000, batch=16, warmup=1000)
param_scheduler = dict(milestones=(60 / 90, 80 / 90))
