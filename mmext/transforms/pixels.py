"""What the transforms of both tasks share."""

from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform


def nearest(indices: np.ndarray, size: int) -> np.ndarray:
    """Return those of an axis's `indices` that a nearest-neighbour resize to `size` picks."""
    return cv2.resize(indices.astype(np.int32)[None], (int(size), 1), interpolation=cv2.INTER_NEAREST)[0]


class PacksPixelsInPlace(BaseTransform):
    """Mixin: `inputs` has the usual (C, H, W) shape but stays channels-last, as the backbones want it."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = super().transform({key: value for key, value in results.items() if key != "img"})
        image = np.ascontiguousarray(np.atleast_3d(results["img"]))
        return {"inputs": torch.from_numpy(image).permute(2, 0, 1), **packed}
