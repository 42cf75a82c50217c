# Published as "160k", which there means 160k x 32 images.
_base_ = "../upernet_replknet31b_ade20k.py"
from mmext.engine.compose import use_schedule

use_schedule(_base_, steps=40_000, batch=128, warmup=400)
optim_wrapper = dict(optimizer=dict(lr=2e-4))
