"""Read label masks, and map their stored values to class indices."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmext.data.images import opened, stored_pixels
from mmext.errors import UserError, some
from mmext.registry import TRANSFORMS

IGNORE = 255
_UNKNOWN = 254
_SAVE_PLAINLY = "Save the mask as a greyscale PNG of label values."

Colour = tuple[int, ...]


class MaskCoding:
    """How a data set numbers its masks.

    Args:
        values: The stored value of each class.
        ignored: The stored values that mean "unlabelled". 255 does too, unless it is a class's.
        colours: The stored value that each colour stands for, in masks saved in colour.
    """

    def __init__(self, values: Sequence[int], ignored: Sequence[int], colours: Mapping[Colour, int]) -> None:
        self.values, self.colours = list(values), dict(colours)
        self.ignored = [value for value in dict.fromkeys([*ignored, 255]) if value not in self.values]
        self.label_map = dict.fromkeys(self.ignored, IGNORE) | {value: index for index, value in enumerate(values)}
        self.table = np.array([self.label_map.get(value, _UNKNOWN) for value in range(256)], np.uint8)
        # Binary masks are mostly drawn in black and white, and taking white for "unlabelled" loses a class.
        self._doubts_255 = len(self.values) <= 2 and 255 not in (*values, *ignored)

    def read(self, path: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask's stored values, all of them known, and its class indices, both as uint8."""
        with opened(path, whole=True) as image:
            if image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile):
                # Pillow keeps the upper bytes, which would turn every label into 0.
                raise UserError(f"{path} has several channels of 16 bits. {_SAVE_PLAINLY}")
            stored = stored_pixels(image)
            palette = image.palette.tobytes() if image.mode == "P" and image.palette else None
        if palette:
            stored = self._from_palette(stored, palette, path)
        elif stored.ndim == 3:
            stored = stored[..., 0] if stored.shape[2] == 2 else self._from_colours(stored[..., :3], path)
        fits = stored.dtype == np.uint8 or (stored.min() >= 0 and stored.max() <= 255)
        narrow = np.ascontiguousarray(stored, np.uint8)
        indices = cv2.LUT(narrow, self.table)
        if not fits or _holds(indices, _UNKNOWN):
            unknown = [value for value in np.unique(stored).tolist() if value not in self.label_map]
            raise UserError(
                f"{path} holds the value {some(map(int, unknown))}, but the classes are numbered {min(self.values)} "
                f"to {max(self.values)} and {some(self.ignored) or 'no value'} is unlabelled. Correct the file, "
                "or the data set's classes, class_values or ignore_values."
            )
        if self._doubts_255 and _holds(narrow, 255) and not _holds(indices, 1):
            raise UserError(
                f"{path} holds 255 but no pixel of a second class. If 255 is the foreground, name two classes and "
                f"set the data set's class_values=[{self.values[0]}, 255]. If it means unlabelled, set "
                "ignore_values=[255]."
            )
        return narrow, indices

    def read_stored(self, path: str) -> np.ndarray:
        return self.read(path)[0]

    def read_indices(self, path: str) -> np.ndarray:
        """Return class indices, with `IGNORE` for unlabelled pixels."""
        return self.read(path)[1]

    def _from_palette(self, indices: np.ndarray, palette: bytes, path: str) -> np.ndarray:
        """The index is the label, unless a tool has packed a colour or grey mask into a palette of its own."""
        count = int(indices.max()) + 1
        entries = [tuple(palette[3 * index : 3 * index + 3]) for index in range(count)]
        if len(set(entries)) < count or len(palette) < 3 * count or entries == list(self.colours)[:count]:
            return indices
        if all(entry in self.colours for entry in entries):
            return np.array([self.colours[entry] for entry in entries], np.uint8)[indices]
        if all(red == green == blue and red in self.label_map for red, green, blue in entries):
            for index, (grey, _, _) in enumerate(entries):
                if grey != index and grey in self.values:
                    raise UserError(
                        f"{path} is a palette PNG that shows index {index} as the grey {grey}, and either could "
                        f"be the label. {_SAVE_PLAINLY}"
                    )
        return indices

    def _from_colours(self, rgb: np.ndarray, path: str) -> np.ndarray:
        """Look at each run of one colour once: a mask has few."""
        packed = cv2.cvtColor(rgb.astype(np.uint8), cv2.COLOR_RGB2RGBA).view("<u4").ravel()
        starts = np.flatnonzero(np.append(True, packed[1:] != packed[:-1]))
        codes, inverse = np.unique(packed[starts], return_inverse=True)
        values = self._values_of([tuple(code.to_bytes(4, "little")[:3]) for code in codes.tolist()], path)
        return np.array(values, np.uint8)[inverse].repeat(np.diff(starts, append=len(packed))).reshape(rgb.shape[:2])

    def _values_of(self, colours: list[Colour], path: str) -> list[int]:
        """Three channels may repeat the label value, or paint the class's colour."""
        greys = [colour[0] for colour in colours] if all(len(set(colour)) == 1 for colour in colours) else []
        if unknown := [colour for colour in colours if colour not in self.colours]:
            if greys:
                return greys
            raise UserError(
                f"{path} holds the colour {some(unknown)}, which is not that of exactly one class in the "
                f"data set's metainfo.palette. {_SAVE_PLAINLY}"
            )
        painted = [self.colours[colour] for colour in colours]
        readings = [[self.label_map.get(value) for value in reading] for reading in (greys, painted)]
        if greys and None not in readings[0] and readings[0] != readings[1] and not (self._doubts_255 and 255 in greys):
            raise UserError(
                f"{path} holds only the greys {some(greys)}, which are both label values and colours of the "
                f"data set's palette. {_SAVE_PLAINLY}"
            )
        return painted


def _holds(mask: np.ndarray, value: int) -> bool:
    return bool((mask == value).any())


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
        turned = ", and apply any EXIF rotation to the image" if tuple(shape) == tuple(partner_shape)[::-1] else ""
        raise UserError(
            f"{path} is {shape[1]}x{shape[0]}, but {partner} is {partner_shape[1]}x{partner_shape[0]}. "
            f"Save both at one size{turned}."
        )
