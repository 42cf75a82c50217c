"""COCO's run-length encoding of predicted masks."""

from typing import Any

import numpy as np
from pycocotools import mask as rle
from torch import Tensor


def encode_masks(masks: Tensor) -> list[dict[str, Any]]:
    """Encode (N, H, W) boolean `masks` as a results file holds them."""
    encoded = [rle.encode(mask.T.contiguous().cpu().numpy().view(np.uint8).T) for mask in masks]
    return [{"size": one["size"], "counts": one["counts"].decode()} for one in encoded]
