"""Read label masks, and map their stored values to class indices."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmext.data.images import opened
from mmext.errors import UserError, some
from mmext.registry import TRANSFORMS

IGNORE = 255
_UNKNOWN = 254
MOST_CLASSES = 254


class MaskCoding:
    """How a data set numbers its masks.

    Args:
        values: The stored value of each class.
        ignored: The stored values that mean "unlabelled".
        colours: The stored value that each colour stands for, in masks saved as RGB.
    """

    def __init__(self, values: Sequence[int], ignored: Sequence[int], colours: Mapping[tuple[int, ...], int]) -> None:
        self.values, self.ignored, self.colours = list(values), list(ignored), dict(colours)
        self.label_map = dict.fromkeys(ignored, IGNORE) | {value: index for index, value in enumerate(values)}
        self.table = np.array([self.label_map.get(value, _UNKNOWN) for value in range(256)], np.uint8)

    def read_stored(self, path: str) -> np.ndarray:
        """Return the mask's stored values, all of them known, as uint8."""
        with opened(path) as image:
            stored = np.asarray(image)
        if stored.ndim == 3:
            stored = stored[..., 0] if stored.shape[2] == 2 else self._from_colours(stored[..., :3], path)
        fits = stored.dtype == np.uint8 or (stored.min() >= 0 and stored.max() <= 255)
        narrow = np.ascontiguousarray(stored, np.uint8)
        if not fits or (cv2.LUT(narrow, self.table) == _UNKNOWN).any():
            unknown = [value for value in np.unique(stored).tolist() if value not in self.label_map]
            raise UserError(
                f"{path} holds the value {some(unknown)}, but the classes are numbered {min(self.values)} to "
                f"{max(self.values)} and {some(self.ignored)} is unlabelled. Correct the file, or the data "
                "set's classes, class_values or ignore_values."
            )
        return narrow

    def read_indices(self, path: str) -> np.ndarray:
        """Return class indices, with `IGNORE` for unlabelled pixels."""
        return cv2.LUT(self.read_stored(path), self.table)

    def _from_colours(self, rgb: np.ndarray, path: str) -> np.ndarray:
        grey = rgb[..., 0]
        if (rgb == grey[..., None]).all() and (self.table[grey] != _UNKNOWN).all():
            return grey
        packed, inverse = np.unique(rgb @ np.array([65536, 256, 1]), return_inverse=True)
        colours = [tuple(code.to_bytes(3)) for code in packed.tolist()]
        if unknown := [colour for colour in colours if colour not in self.colours]:
            raise UserError(
                f"{path} holds the colour {some(unknown)}, which is not that of exactly one class in the "
                "data set's palette. Save the mask as a single-channel PNG of label values."
            )
        return np.array([self.colours[colour] for colour in colours], np.uint8)[inverse].reshape(grey.shape)


@TRANSFORMS.register_module()
class LoadMask(BaseTransform):
    """Loads `gt_seg_map` as class indices. An image without a mask passes through."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if "seg_map_path" not in results:
            return results
        mask = results["mask_coding"].read_indices(results["seg_map_path"])
        require_same_size(results["seg_map_path"], mask.shape, results["img_path"], results["ori_shape"])
        results["gt_seg_map"] = mask
        results["seg_fields"].append("gt_seg_map")
        return results


def require_same_size(path: str, shape: Sequence[int], partner: str, partner_shape: Sequence[int]) -> None:
    if tuple(shape) != tuple(partner_shape):
        raise UserError(
            f"{path} is {shape[1]}x{shape[0]}, but {partner} is {partner_shape[1]}x{partner_shape[0]}. "
            "Save both at one size."
        )
