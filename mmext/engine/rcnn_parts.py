"""Pieces of mmdet configs that the R-CNN family repeats with small changes."""

from collections.abc import Sequence
from typing import Any

Part = dict[str, Any]


def box_coder(stds: Sequence[float]) -> Part:
    return {"type": "DeltaXYWHBBoxCoder", "target_means": [0.0] * 4, "target_stds": list(stds)}


def roi_extractor(size: int, strides: Sequence[int] = (4, 8, 16, 32), **more: Any) -> Part:
    layer = {"type": "RoIAlign", "output_size": size, "sampling_ratio": 0}
    return {"type": "mmext.SingleRoIExtractor", "roi_layer": layer, "featmap_strides": list(strides), **more}


def matching(positive: float, negative: float, low_quality: bool) -> Part:
    """Assign a candidate to an object from an IoU of `positive`, and to the background below `negative`."""
    return {
        "type": "MaxIoUAssigner",
        "pos_iou_thr": positive,
        "neg_iou_thr": negative,
        "min_pos_iou": negative,
        "match_low_quality": low_quality,
    }


def region_training(iou: float, low_quality: bool = False, **more: Any) -> Part:
    sampler = {"type": "RandomSampler", "num": 512, "pos_fraction": 0.25, "add_gt_as_proposals": True}
    return {"assigner": matching(iou, iou, low_quality), "sampler": sampler, "pos_weight": -1, **more}


def proposals(before_nms: int, after_nms: int) -> Part:
    nms = {"type": "nms", "iou_threshold": 0.7}
    return {"nms_pre": before_nms, "max_per_img": after_nms, "nms": nms, "min_bbox_size": 0}


def narrow_heads(part: Any, width: int, regions: int) -> None:
    """Shrink a detector's config in place, for a quick run: `width` channels, and `regions` an image."""
    if isinstance(part, dict):
        for key, value in part.items():
            if key.endswith("channels") and isinstance(value, int):
                part[key] = value * width // 256
            elif key in ("num", "nms_pre", "max_per_img"):
                part[key] = min(value, regions if key == "num" else 4 * regions)
            elif key != "backbone":
                narrow_heads(value, width, regions)
    elif isinstance(part, list):
        for value in part:
            narrow_heads(value, width, regions)
