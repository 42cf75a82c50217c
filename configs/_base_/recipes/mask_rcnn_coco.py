_base_ = "../models/mask_rcnn.py"
from mmext.engine.compose import use_data, use_scales

use_data(_base_, type="mmext.Coco", data_root="data/coco", train="train2017", val="val2017")
use_scales(_base_, short_sides=range(480, 801, 32), crop=True)
