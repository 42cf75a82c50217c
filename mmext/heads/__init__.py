"""mmseg's and mmdet's models fitted to a backbone, and faster heads with the same keys and function."""

from mmext.heads.c4 import C4Head
from mmext.heads.detectors import SingleStageDetector, TwoStageDetector
from mmext.heads.preprocessors import DetPreprocessor, SegPreprocessor
from mmext.heads.regions import FCNMaskHead, RPNHead, SingleRoIExtractor
from mmext.heads.segmentation import FCNHead, UPerHead
from mmext.heads.segmentor import Segmentor, SegTTAModel

__all__ = [
    "C4Head",
    "DetPreprocessor",
    "FCNHead",
    "FCNMaskHead",
    "RPNHead",
    "SegPreprocessor",
    "SegTTAModel",
    "Segmentor",
    "SingleRoIExtractor",
    "SingleStageDetector",
    "TwoStageDetector",
    "UPerHead",
]
