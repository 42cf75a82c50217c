"""mmseg's crop and colour jitter on histograms and look-up tables."""

from typing import Any

import cv2
import numpy as np
from mmcv.transforms.utils import cache_randomness
from mmseg.datasets import transforms as stock

from mmext.registry import TRANSFORMS
from mmext.transforms.packing import PacksPixelsInPlace

_LEVELS = np.arange(256, dtype=np.uint8)
_RETRIES = 10


@TRANSFORMS.register_module()
class RandomCrop(stock.RandomCrop):
    """Counts a crop's classes without sorting its pixels."""

    @cache_randomness
    def crop_bbox(self, results: dict[str, Any]) -> tuple[int, ...]:
        box = self._draw(results["img"].shape)
        for _ in range(_RETRIES if self.cat_max_ratio < 1 else 0):
            if self._is_varied(self.crop(results["gt_seg_map"], box)):
                break
            box = self._draw(results["img"].shape)
        return box

    def _draw(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        (height, width), sides = self.crop_size, zip(shape, self.crop_size, strict=False)
        top, left = (np.random.randint(max(side - crop, 0) + 1) for side, crop in sides)
        return top, top + height, left, left + width

    def _is_varied(self, labels: np.ndarray) -> bool:
        # Labels come in long runs, so count those: a histogram stalls on adding to one bin again and again.
        flat = labels.ravel()
        ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
        counts = np.bincount(flat[ends], np.diff(ends, prepend=-1))
        counts[self.ignore_index : self.ignore_index + 1] = 0
        return bool(counts.any() and counts.max() / counts.sum() < self.cat_max_ratio)


@TRANSFORMS.register_module()
class PhotoMetricDistortion(stock.PhotoMetricDistortion):
    """Computes each change for the 256 levels, not for every pixel."""

    def convert(self, img: np.ndarray, alpha: float = 1, beta: float = 0) -> np.ndarray:
        return cv2.LUT(img, super().convert(_LEVELS, alpha, beta))

    def saturation(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        factor = np.random.uniform(self.saturation_lower, self.saturation_upper)
        return _mapped_in_hsv(img, 1, self.convert(_LEVELS, alpha=factor))

    def hue(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        return _mapped_in_hsv(img, 0, (np.arange(256) + np.random.randint(-self.hue_delta, self.hue_delta)) % 180)


def _mapped_in_hsv(image: np.ndarray, channel: int, table: np.ndarray) -> np.ndarray:
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
    cv2.insertChannel(cv2.LUT(cv2.extractChannel(hsv, channel), table.astype(np.uint8).ravel()), hsv, channel)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


@TRANSFORMS.register_module()
class PackSegInputs(PacksPixelsInPlace, stock.PackSegInputs):
    pass
