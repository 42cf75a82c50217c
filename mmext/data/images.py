"""Decode images as stored. EXIF orientation is ignored, since labels refer to the stored pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from PIL import Image

from mmext.errors import UserError
from mmext.registry import TRANSFORMS


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """Open with Pillow, which refuses a cut-off file where OpenCV fills it with grey."""
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read {path}: {error}. Restore the file.") from error


def read_rgb(path: str) -> np.ndarray:
    with opened(path) as image:
        if image.mode.startswith(("I", "F")):  # converting would clip nearly every value to white
            raise UserError(f"{path} has more than 8 bits a pixel (mode {image.mode}). Convert it to 8 bits.")
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


@TRANSFORMS.register_module()
class LoadImage(BaseTransform):
    """Like `LoadImageFromFile`, but it refuses a damaged file or a size that the labels do not state."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = cv2.cvtColor(read_rgb(results["img_path"]), cv2.COLOR_RGB2BGR)
        height, width = image.shape[:2]
        stated = results.get("width", width), results.get("height", height)
        if stated != (width, height):
            raise UserError(
                f"{results['img_path']} is {width}x{height} as stored, but its labels say "
                f"{stated[0]}x{stated[1]}. Correct the labels, or apply any EXIF rotation to the file."
            )
        results.update(img=image, img_shape=(height, width), ori_shape=(height, width))
        return results
