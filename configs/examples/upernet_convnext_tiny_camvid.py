# Your own segmentation data: a folder of images, and a folder of masks of the same names.
# Outside this checkout, write _base_ = "mmext::upernet_convnext_tiny_ade20k.py".
_base_ = "../upernet_convnext_tiny_ade20k.py"
from mmext.engine.compose import use_crops, use_data, use_schedule

use_data(
    _base_,
    type="mmext.MaskFolders",
    name="CamVid",
    data_root="data/CamVid",
    images="{split}",
    masks="{split}annot",
    metainfo=dict(classes="sky building pole road pavement tree sign fence car pedestrian bicyclist".split()),
    ignore_values=[11],
    train="train",
    val="test",
)
use_crops(_base_, scale=(480, 360), crop=256)
use_schedule(_base_, steps=150, batch=4, warmup=10)

# A short run wants less regularisation and a higher rate than the full recipe.
model = dict(backbone=dict(drop_path_rate=0.1))
optim_wrapper = dict(optimizer=dict(lr=5e-4))
