_base_ = "replknet31b_22k_upernet_ade20k.py"
from mmext.engine.compose import use_backbone, use_schedule

use_backbone(_base_, "replknetxl")
use_schedule(_base_, steps=160_000, batch=32, warmup=1500)
optim_wrapper = dict(optimizer=dict(lr=2e-4))
