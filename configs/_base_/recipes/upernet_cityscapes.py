_base_ = "../models/upernet.py"
from mmext.engine.compose import use_crops, use_data

use_data(_base_, type="mmext.Cityscapes", data_root="data/cityscapes", train="train", val="val")
use_crops(_base_, scale=(2049, 1025), crop=769, stride=513)
model = dict(decode_head=dict(align_corners=True), auxiliary_head=dict(align_corners=True))
train_cfg = dict(max_iters=80_000)
param_scheduler = dict(warmup=1500 / 80_000)
