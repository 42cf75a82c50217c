# The official train.txt. Training on SBD's extra labels is another protocol.
_base_ = "../models/upernet.py"
from mmext.engine.compose import use_crops, use_data

use_data(_base_, type="mmext.VocSegmentation", data_root="data/VOCdevkit", train="train", val="val")
use_crops(_base_, scale=(2048, 512), crop=512)
train_cfg = dict(max_iters=20_000, val_interval=4000)
param_scheduler = dict(warmup=1500 / 20_000)
