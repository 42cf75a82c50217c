_base_ = "replknet31b_22k_upernet_ade20k.py"
from mmext.engine.compose import use_backbone, use_schedule

use_backbone(_base_, "replknet31l")
use_schedule(_base_, steps=80_000, batch=64, warmup=800)
optim_wrapper = dict(optimizer=dict(lr=2e-4))
