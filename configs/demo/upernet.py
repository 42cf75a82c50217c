# A narrow RepLKNet, with the real 31x31 kernels, on shapes in ADE20K's layout.
_base_ = "../upernet_replknet31b_ade20k.py"
from mmext.engine.compose import use_crops, use_data, use_schedule

use_data(
    _base_,
    type="mmext.ADE20K",
    name="Shapes",
    generated=True,
    data_root="work_dirs/demo/data/upernet",
    metainfo=dict(classes=["background", "disc", "square", "triangle"]),
    class_values=[1, 2, 3, 4],
    train="training",
    val="validation",
)
use_crops(_base_, scale=(128, 96), crop=96)
use_schedule(_base_, steps=400, batch=8, warmup=10)

backbone = "replknet31b_narrow"
model = dict(
    backbone=dict(widths=(16, 32, 48, 64), depths=(1, 1, 1, 1), drop_path_rate=0.0),
    decode_head=dict(channels=32),
    auxiliary_head=dict(channels=16),
)
optim_wrapper = dict(optimizer=dict(lr=4e-3))
