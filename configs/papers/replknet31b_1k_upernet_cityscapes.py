# Published as "80k", which there means 80k x 16 images. Tested on whole images.
_base_ = "../upernet_replknet31b_cityscapes.py"
from mmext.engine.compose import use_crops, use_schedule

use_crops(_base_, scale=(2049, 1025), crop=769)
use_schedule(_base_, steps=20_000, batch=64, warmup=400)
optim_wrapper = dict(optimizer=dict(lr=2e-4))
