"""Save predictions in each evaluation server's form, and score the saved files."""

from mmext.evaluation.base import SavedPredictionsMetric, Scores
from mmext.evaluation.coco import CocoMetric
from mmext.evaluation.segmentation import CityscapesMetric, SegmentationMetric
from mmext.evaluation.voc import VocMetric

__all__ = [
    "CityscapesMetric",
    "CocoMetric",
    "SavedPredictionsMetric",
    "Scores",
    "SegmentationMetric",
    "VocMetric",
]
