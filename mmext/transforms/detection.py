"""Instance masks that are drawn once, after the last geometric transform."""

import copy
from functools import cached_property
from typing import Any, Self

import cv2
import hotcoco
import mmcv
import numpy as np
from mmdet.datasets import transforms as stock
from mmdet.structures.mask import BitmapMasks
from pycocotools import mask as rle

from mmext.data.coco_values import encoded
from mmext.registry import TRANSFORMS
from mmext.transforms.pixels import PacksPixelsInPlace, nearest


class DeferredMasks(BitmapMasks):
    """Flips, crops and nearest-neighbour resizes only pick rows and columns, so they act on two index vectors.

    Anything else reads `masks`, and from then on this is an ordinary `BitmapMasks`.
    """

    def __init__(self, encoded: list[dict[str, Any]], height: int, width: int) -> None:
        self.encoded, self.height, self.width = encoded, height, width
        self.rows, self.columns = np.arange(height), np.arange(width)

    @cached_property
    def masks(self) -> np.ndarray:
        drawn = np.zeros((len(self.encoded), self.height, self.width), np.uint8)
        for plane, mask in zip(drawn, self.encoded, strict=True):
            left, top, width, height = rle.toBbox(mask).astype(int)
            rows, columns = _span(self.rows, top, top + height), _span(self.columns, left, left + width)
            inside = hotcoco.mask.decode(mask)[top : top + height, left : left + width]
            picked = inside.T[self.columns[columns] - left]  # the decoded mask lies column by column
            if picked.size:
                plane[rows, columns] = cv2.transpose(picked)[self.rows[rows] - top]
        return drawn

    @property
    def _is_drawn(self) -> bool:
        return "masks" in vars(self)  # and perhaps edited in place since

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        changed.__dict__.update(changes)
        changed.height, changed.width = len(changed.rows), len(changed.columns)
        return changed

    def __len__(self) -> int:
        return len(self.masks if self._is_drawn else self.encoded)

    def __getitem__(self, index: Any) -> BitmapMasks:
        if self._is_drawn:
            return super().__getitem__(index)
        return self._with(encoded=[self.encoded[i] for i in np.atleast_1d(np.arange(len(self))[index])])

    def rescale(self, scale: Any, interpolation: str = "nearest") -> BitmapMasks:
        return self.resize(mmcv.rescale_size((self.width, self.height), scale)[::-1], interpolation)

    def resize(self, out_shape: tuple[int, int], interpolation: str = "nearest") -> BitmapMasks:
        if self._is_drawn or interpolation != "nearest":
            return super().resize(out_shape, interpolation)
        return self._with(rows=nearest(self.rows, out_shape[0]), columns=nearest(self.columns, out_shape[1]))

    def flip(self, flip_direction: str = "horizontal") -> BitmapMasks:
        if self._is_drawn or flip_direction != "horizontal":
            return super().flip(flip_direction)
        return self._with(columns=self.columns[::-1])

    def crop(self, bbox: np.ndarray) -> BitmapMasks:
        left, top, right, bottom = bbox.clip(min=0)
        rows, columns = self.rows[top:bottom], self.columns[left:right]
        if self._is_drawn or not (rows.size and columns.size):
            return super().crop(bbox)
        return self._with(rows=rows, columns=columns)

    def drawn(self) -> BitmapMasks:
        plain = BitmapMasks([], self.height, self.width)
        plain.masks = self.masks  # the constructor would copy them
        return plain


def _span(indices: np.ndarray, start: int, stop: int) -> slice:
    """Return the stretch of the rising or falling `indices` that lies from `start` to `stop`."""
    inside = np.flatnonzero((indices >= start) & (indices < stop))
    return slice(inside[0], inside[-1] + 1) if inside.size else slice(0, 0)


@TRANSFORMS.register_module()
class LoadObjects(stock.LoadAnnotations):
    """mmdet's `LoadAnnotations`, with masks left as run lengths until they are packed."""

    def _load_masks(self, results: dict[str, Any]) -> None:
        if not self.poly2mask:
            return super()._load_masks(results)
        height, width = results["ori_shape"]
        masks = [encoded(mask, {"height": height, "width": width}) for mask in self._process_masks(results)]
        results["gt_masks"] = DeferredMasks(masks, height, width)


@TRANSFORMS.register_module()
class PackDetInputs(PacksPixelsInPlace, stock.PackDetInputs):
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = super().transform(results)
        for objects in (packed["data_samples"].gt_instances, packed["data_samples"].ignored_instances):
            if isinstance(objects.get("masks"), DeferredMasks):
                objects.masks = objects.masks.drawn()  # here, so that the loader's workers do it
        return packed
