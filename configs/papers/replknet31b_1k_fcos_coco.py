# The 2x schedule: 175,920 steps. The rate is the published one, but its batch is not stated. 16 is our choice.
_base_ = "../_base_/models/fcos.py"
from mmext.engine.compose import use_backbone, use_data, use_scales

use_backbone(_base_, "replknet31b")
use_data(_base_, type="mmext.Coco", data_root="data/coco", train="train2017", val="val2017")
use_scales(_base_, short_sides=(640, 800))
model = dict(backbone=dict(drop_path_rate=0.5))
optim_wrapper = dict(optimizer=dict(lr=2e-4), clip_grad=dict(max_norm=35))
train_cfg = dict(max_epochs=24)
param_scheduler = dict(milestones=(16 / 24, 22 / 24), warmup=500 / 175_920, warmup_factor=1 / 3, constant_warmup=True)
