"""Hand an image to torch without reordering its bytes."""

from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform


class PacksPixelsInPlace(BaseTransform):
    """Mixin: `inputs` has the usual (C, H, W) shape but stays channels-last, as the backbones want it."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = super().transform({key: value for key, value in results.items() if key != "img"})
        image = np.ascontiguousarray(np.atleast_3d(results["img"]))
        return {"inputs": torch.from_numpy(image).permute(2, 0, 1), **packed}
