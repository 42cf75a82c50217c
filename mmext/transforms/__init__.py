"""Faster forms of mmseg's and mmdet's transforms. From the same random state they give the same samples."""

from mmext.transforms.detection import LoadObjects, PackDetInputs
from mmext.transforms.segmentation import PackSegInputs, PhotoMetricDistortion, RandomCrop

__all__ = ["LoadObjects", "PackDetInputs", "PackSegInputs", "PhotoMetricDistortion", "RandomCrop"]
