"""Faster forms of mmseg's and mmdet's transforms. From the same random state they make the same choices."""

from mmext.transforms.detection import LoadObjects, PackDetInputs
from mmext.transforms.segmentation import PackSegInputs, PhotoMetricDistortion, RandomFlip, ResizeAndCrop

__all__ = ["LoadObjects", "PackDetInputs", "PackSegInputs", "PhotoMetricDistortion", "RandomFlip", "ResizeAndCrop"]
