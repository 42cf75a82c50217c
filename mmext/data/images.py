"""Decode images as stored. EXIF orientation is ignored, since labels refer to the stored pixels."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cv2
import kornia_rs
import numpy as np
import simplejpeg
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
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. Restore it.") from error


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


def _clean_jpeg(path: str, channels: str) -> np.ndarray | None:
    """Give Pillow's pixels sooner than OpenCV does. Any flaw, even a harmless one, is left for Pillow to judge."""
    with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:
        data = file.read()
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        if height * width <= MOST_PIXELS and space in ("YCbCr", "Gray"):
            return simplejpeg.decode_jpeg(data, channels)
    return None


def _read_colours(path: str, channels: str) -> np.ndarray:
    """Refuses a cut-off file, which OpenCV's `imread` would fill with grey."""
    if str(path).lower().endswith((".jpg", ".jpeg")) and (pixels := _clean_jpeg(path, channels)) is not None:
        return pixels
    with opened(path, whole=True) as image:
        if image.mode.startswith(("I", "F")):  # converting would clip nearly every value to white
            raise UserError(f"{path} has more than 8 bits a pixel (mode {image.mode}). Convert it to 8 bits.")
        rgb = stored_pixels(image if image.mode == "RGB" else image.convert("RGB"))
    return rgb if channels == "RGB" else cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)


def read_rgb(path: str) -> np.ndarray:
    return _read_colours(path, "RGB")


def read_bgr(path: str) -> np.ndarray:
    return _read_colours(path, "BGR")


@TRANSFORMS.register_module()
class LoadImage(BaseTransform):
    """Like `LoadImageFromFile`, but it refuses a damaged file or a size that the labels do not state."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = read_bgr(results["img_path"])
        height, width = image.shape[:2]
        stated = results.get("width", width), results.get("height", height)
        if stated != (width, height):
            raise UserError(
                f"{results['img_path']} is {width}x{height} as stored, but its labels say "
                f"{stated[0]}x{stated[1]}. Correct the labels, or apply any EXIF rotation to the file."
            )
        results.update(img=image, img_shape=(height, width), ori_shape=(height, width))
        return results
