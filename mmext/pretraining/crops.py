"""The part of making views that the loader's workers do."""

from typing import Any

import torch
from mmcv.transforms import BaseTransform
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as vision

from mmext.errors import UserError
from mmext.registry import TRANSFORMS


@TRANSFORMS.register_module()
class RandomCrops(BaseTransform):
    """Cuts `count` random resized crops from an RGB image, each flipped half of the time.

    Args:
        count: One view for branch A; the rest are for branch B. More than two is multimask.
        area: The range of a crop's share of the image.
        independent: False gives every view the same crop.
    """

    def __init__(
        self, size: int = 224, count: int = 3, area: tuple[float, float] = (0.08, 1.0), independent: bool = True
    ) -> None:
        if count < 2:
            raise UserError(f"RandomCrops needs count=2 or more, not {count}: the loss compares views.")
        self.size, self.count, self.area, self.independent = size, count, area, independent

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = torch.tensor(results["img"]).permute(2, 0, 1)  # channels-last bytes, which torch resizes fastest
        crops = []
        for _ in range(self.count if self.independent else 1):
            window = RandomResizedCrop.get_params(image, self.area, (3 / 4, 4 / 3))
            crop = vision.resized_crop(image, *window, [self.size] * 2).contiguous()
            crops.append(crop.flip(2) if torch.rand(()) < 0.5 else crop)
        return {"inputs": torch.stack(crops).expand(self.count, -1, -1, -1)}
