# MSCN's baseline: the standard augmentation alone, on two views that are treated alike.
_base_ = "_base_/recipes/pretrain_mscn.py"
from mmext.engine.compose import use_backbone

use_backbone(_base_, "resnet50")
head = "simclr"
model = dict(data_preprocessor=dict(high_pass=False, masks=None, blur_probabilities=(0.5, 0.5)))
_base_.train_dataloader.dataset.pipeline[0].count = 2
