"""Unlabelled images, and the part of making views that the loader's workers do."""

from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as vision

from mmext.data.base import Split
from mmext.data.folders import IMAGE_SUFFIXES, walk_files
from mmext.data.images import read_rgb
from mmext.errors import UserError
from mmext.registry import DATASETS, TRANSFORMS

_MOST_SUBSTITUTES = 100


@DATASETS.register_module()
class ImageFolder(Split):
    """Every image at any depth under `data_root`. A random one stands in for one that cannot be read."""

    NAME = "images"

    def __init__(self, split: str = "all", **options: Any) -> None:
        super().__init__(split=split, labelled=False, **options)

    def expected_paths(self) -> list[str]:
        return []

    def read_records(self) -> list[dict[str, Any]]:
        paths = sorted(path for _, path in walk_files(self.root, IMAGE_SUFFIXES))
        if not paths:
            raise UserError(f"There is no image under {self.root}. Point --data-root at a folder of images.")
        return [{"img_path": path} for path in paths]

    def __getitem__(self, index: int) -> dict[str, Any]:
        unreadable: dict[str, str] = {}
        for _ in range(_MOST_SUBSTITUTES):
            record = self.get_data_info(index)
            try:
                image = read_rgb(record["img_path"])
            except UserError as error:
                unreadable[record["img_path"]] = str(error)
                index = np.random.randint(len(self))
            else:
                # The news travels with the batch, since this may be a worker. Collation leaves a set whole.
                return self.pipeline(record | {"img": image}) | {"unreadable": set(unreadable.items())}
        raise UserError(f"Hardly any image under {self.root} can be read. {next(iter(unreadable.values()))}")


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
