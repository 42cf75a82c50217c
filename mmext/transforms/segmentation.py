"""mmseg's resize, crop and colour jitter, with fewer passes over fewer pixels."""

from typing import Any

import cv2
import numpy as np
from mmcv import rescale_size
from mmcv.transforms import BaseTransform, RandomResize
from mmseg.datasets import transforms as stock

from mmext.registry import TRANSFORMS
from mmext.transforms.pixels import PacksPixelsInPlace, nearest

_LEVELS = np.arange(256, dtype=np.uint8)
_RETRIES = 10


@TRANSFORMS.register_module()
class ResizeAndCrop(BaseTransform):
    """`RandomResize(keep_ratio=True)` and then `RandomCrop`, computing only the pixels that are kept.

    The labels are the same as theirs. The image differs by rounding alone.
    """

    def __init__(
        self,
        scale: tuple[int, int],
        ratio_range: tuple[float, float],
        crop_size: tuple[int, int],
        cat_max_ratio: float = 1.0,
        ignore_index: int = 255,
    ) -> None:
        self.scales = RandomResize(tuple(scale), tuple(ratio_range))
        self.crop_size, self.cat_max_ratio, self.ignore_index = crop_size, cat_max_ratio, ignore_index

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        height, width = results["img"].shape[:2]
        new_width, new_height = rescale_size((width, height), self.scales._random_scale())
        rows, columns = nearest(np.arange(height), new_height), nearest(np.arange(width), new_width)
        for _ in range(1 + _RETRIES):
            down, across = map(_random_stretch, (new_height, new_width), self.crop_size)
            labels = {key: results[key][rows[down]].take(columns[across], axis=1) for key in results["seg_fields"]}
            if self.cat_max_ratio >= 1 or self._is_varied(labels["gt_seg_map"]):
                break
        x_step, y_step = width / new_width, height / new_height
        to_source = [[x_step, 0, (across.start + 0.5) * x_step - 0.5], [0, y_step, (down.start + 0.5) * y_step - 0.5]]
        shape, flags = (len(rows[down]), len(columns[across])), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        image = cv2.warpAffine(results["img"], np.array(to_source), shape[::-1], None, flags, cv2.BORDER_REPLICATE)
        return (
            results
            | labels
            | {"img": image, "img_shape": shape, "scale_factor": (new_width / width, new_height / height)}
        )

    def _is_varied(self, labels: np.ndarray) -> bool:
        # Labels come in long runs, so count those: a histogram stalls on adding to one bin again and again.
        flat = labels.ravel()
        ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
        counts = np.bincount(flat[ends], np.diff(ends, prepend=-1))
        counts[self.ignore_index : self.ignore_index + 1] = 0
        return bool(counts.any() and counts.max() / counts.sum() < self.cat_max_ratio)


def _random_stretch(side: int, crop: int) -> slice:
    start = np.random.randint(max(side - crop, 0) + 1)
    return slice(start, start + crop)


@TRANSFORMS.register_module()
class RandomFlip(stock.RandomFlip):
    """mmseg leaves a reversed view of the image, which the next transform copies byte by byte."""

    def _flip(self, results: dict[str, Any]) -> None:
        image = results["img"]
        super()._flip(results)
        if results["flip_direction"] == "horizontal":
            results["img"] = cv2.flip(image, 1).reshape(image.shape)


@TRANSFORMS.register_module()
class PhotoMetricDistortion(stock.PhotoMetricDistortion):
    """Computes each change for the 256 levels, not for every pixel."""

    def convert(self, img: np.ndarray, alpha: float = 1, beta: float = 0) -> np.ndarray:
        table = super().convert(_LEVELS, alpha, beta)
        # Arithmetic outruns a table, where it rounds alike. OpenCV rounds to the nearest, and mmseg down.
        affine = np.array([[alpha, beta - 0.49999]], np.float32)
        if np.array_equal(cv2.transform(_LEVELS[None], affine)[0], table):
            return cv2.transform(img.reshape(len(img), -1), affine).reshape(img.shape)
        return cv2.LUT(img, table)

    def saturation(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        factor = np.random.uniform(self.saturation_lower, self.saturation_upper)
        return _mapped_in_hsv(img, 1, super().convert(_LEVELS, alpha=factor))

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
