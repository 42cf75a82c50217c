"""Backbones, one family a file. Configs name them as `mmext.RepLKNet` and so on."""

from mmext.backbones.base import Backbone, Depths, InputSpec
from mmext.backbones.convnext import ConvNeXt
from mmext.backbones.cvt import CvT
from mmext.backbones.mscn import MSCN
from mmext.backbones.replknet import RepLKNet
from mmext.backbones.timm_model import TimmModel

__all__ = ["MSCN", "Backbone", "ConvNeXt", "CvT", "Depths", "InputSpec", "RepLKNet", "TimmModel"]
