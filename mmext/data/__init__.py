"""Data sets read as downloaded, and the order in which training sees them."""

from mmext.data.coco import Coco, CocoJson
from mmext.data.images import LoadImage
from mmext.data.masks import LoadMask
from mmext.data.sampler import SeekableSampler
from mmext.data.segmentation import ADE20K, Cityscapes, MaskFolders, VocSegmentation
from mmext.data.unlabelled import ImageFolder
from mmext.data.voc import Voc, VocFolders

__all__ = [
    "ADE20K",
    "Cityscapes",
    "Coco",
    "CocoJson",
    "ImageFolder",
    "LoadImage",
    "LoadMask",
    "MaskFolders",
    "SeekableSampler",
    "Voc",
    "VocFolders",
    "VocSegmentation",
]
