"""COCO's run-length encoding of predicted masks."""

from typing import Any

import hotcoco
import numpy as np
from torch import Tensor


def encode_masks(masks: Tensor) -> list[dict[str, Any]]:
    """Encode (N, H, W) boolean `masks` as a results file holds them."""
    by_columns = masks.mT.contiguous().cpu().numpy().view(np.uint8)  # no copy of masks that we pasted
    encoded: Any = hotcoco.mask.encode(by_columns.T) if len(masks) else []
    return [{"size": one["size"], "counts": one["counts"].decode()} for one in encoded]
