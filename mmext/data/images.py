"""Decode images as stored. EXIF orientation is ignored, since labels refer to the stored pixels."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cv2
import kornia_rs
import numpy as np
from mmcv.transforms import BaseTransform
from PIL import ExifTags, Image, UnidentifiedImageError

from mmext.data.limits import MOST_PIXELS
from mmext.errors import UserError
from mmext.registry import TRANSFORMS

# The byte layouts of PNG that kornia decodes, twice as fast as Pillow or OpenCV. "P" gives the indices.
_QUICK_PNG = {"RGB": "rgb", "L": "mono", "P": "mono"}


@contextmanager
def opened(path: str, whole: bool = False) -> Iterator[Any]:
    """Read the header with Pillow. `whole` also reads the file's bytes, which decoding needs."""
    try:
        with open(path, "rb", buffering=0 if whole else -1) as file:
            image = Image.open(io.BytesIO(file.read()) if whole else file)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError(f"{image.width}x{image.height}")
            if image.format == "TIFF" and is_turned(image):  # every decoder would obey it
                raise UserError(f"{path} is a TIFF with an orientation tag. Save it as its labels see it, untagged.")
            yield image
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} is past the limit of {MOST_PIXELS:,} pixels ({error}). Cut it into tiles.") from error
    except UnidentifiedImageError as error:
        raise UserError(f"Cannot read {path}: it is empty, cut off or not an image. Restore the file.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}. Restore the file.") from error


def is_turned(image: Image.Image) -> bool:
    """Whether a viewer would show the image otherwise than it is stored."""
    tagged = "exif" in image.info or image.format == "TIFF"  # asking any other would decode it
    return tagged and image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)


def stored_pixels(image: Any) -> np.ndarray:
    """Decode an image that is `opened` whole, in its own mode."""
    if image.format == "PNG" and image.tile and (layout := _QUICK_PNG.get(image.tile[0].args)):
        try:
            pixels = kornia_rs.io.decode_image_png_u8(image.fp.getvalue(), image.size[::-1], layout)
        except Exception as error:  # its errors share no narrower class
            raise OSError(f"it is cut off or damaged ({error})") from error
        return pixels if layout == "rgb" else pixels[..., 0]
    return np.array(image)


def read_rgb(path: str) -> np.ndarray:
    """Refuses a cut-off file, which OpenCV's `imread` would fill with grey."""
    with opened(path, whole=True) as image:
        if image.mode.startswith(("I", "F")):  # converting would clip nearly every value to white
            raise UserError(f"{path} has more than 8 bits a pixel (mode {image.mode}). Convert it to 8 bits.")
        if image.format == "JPEG":
            # It gives Pillow's pixels sooner, but declines CMYK and even harmless flaws, so Pillow judges those.
            with suppress(Exception):
                return kornia_rs.io.decode_image_jpegturbo(image.fp.getvalue(), "rgb")
        return stored_pixels(image if image.mode == "RGB" else image.convert("RGB"))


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
