_base_ = "../models/upernet.py"
from mmext.engine.compose import use_crops, use_data

use_data(_base_, type="mmext.ADE20K", data_root="data/ade/ADEChallengeData2016", train="training", val="validation")
use_crops(_base_, scale=(2048, 512), crop=512)
train_cfg = dict(max_iters=160_000)
