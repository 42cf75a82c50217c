"""The values in COCO's JSON files, in the types that labelling tools give them."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from hotcoco import mask as checked_rle
from pycocotools import mask as rle

from mmext.data.folders import read_text
from mmext.data.limits import FARTHEST_COORDINATE
from mmext.errors import UserError

Identifier = int | str
_WHOLE_NUMBER = re.compile(r"\s*(-?[0-9]{1,40})(\.0*)?\s*")
_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0, "null": 0, "none": 0}
_Coordinate = Annotated[float, msgspec.Meta(ge=-FARTHEST_COORDINATE, le=FARTHEST_COORDINATE)]
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _RunLengths(msgspec.Struct):
    size: list[_Count] = []
    counts: list[_Count] | str | None = None


# Not strict, so that "3.5" is a number too.
_SEGMENTATION = msgspec.json.Decoder(list[list[_Coordinate] | _Coordinate] | _RunLengths | str | None, strict=False)
ABSENT = msgspec.Raw(b"null")


def read_json(path: Path, layout: Any, meant: str) -> Any:
    """Decode the fields that `layout` names, and skip the rest. `meant` says what the file should be."""
    text = read_text(path)
    try:
        return msgspec.json.decode(text, type=layout, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is not {meant}: {error}. Correct the file, or name another.") from error
    except msgspec.DecodeError as error:
        where = re.search(r"byte (\d+)", str(error))
        near = where and text.encode()[max(0, int(where[1]) - 30) : int(where[1]) + 20].decode(errors="ignore")
        detail = f"{error}, near {near!r}. Correct" if near else f"{error}. It may be empty or cut off: restore"
        raise UserError(f"Cannot read {path} as JSON: {detail} the file.") from error
    except RecursionError as error:
        raise UserError(f"{path} is nested past the limit of about 1,000 levels. It is not {meant}.") from error


def identifier(value: Any) -> Identifier:
    """Labelling tools write the id 7 as 7, 7.0 or "7"."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        return int(whole[1]) if (whole := _WHOLE_NUMBER.fullmatch(value)) else value
    if not isinstance(value, float):
        raise ValueError("it lacks an id" if value is None else f"{value!r} is not an id")
    return int(value) if value.is_integer() else str(value)


def number(value: Any, name: str) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"it lacks {name!r}" if value is None else f"its {name} is {value!r}, not a number")
    return result


def flag(value: Any, name: str) -> int:
    if isinstance(value, str) and (word := value.strip().lower()) in _WORDS:
        return _WORDS[word]
    return int(number(value, name) != 0) if value else 0


def box_of(values: Any) -> list[float]:
    try:
        x, y, w, h = map(float, values if type(values) is list else ())
    except (TypeError, ValueError, OverflowError):
        x = y = w = h = math.nan
    if not math.isfinite(x + y + w + h) or w < 0 or h < 0:
        raise ValueError("it lacks 'bbox'" if values is None else f"its bbox is {values!r}, not [x, y, width, height]")
    return [x, y, w, h]


def segmentation_of(text: bytes | msgspec.Raw) -> Any:
    """Return a list of polygons, which is empty if there is no mask, or either form of RLE."""
    try:
        value = _SEGMENTATION.decode(text)
    except msgspec.ValidationError as error:
        raise ValueError(f"its segmentation is neither polygons nor RLE ({error})") from error
    if type(value) is list:
        return [value] if value and type(value[0]) is float else value  # one polygon, without the outer list
    if isinstance(value, _RunLengths) and (value.counts is not None or value.size):
        return {"size": value.size, "counts": value.counts}
    if isinstance(value, str) and value:
        raise ValueError("its segmentation is text, not polygons or RLE")
    return []


def has_area(segmentation: Any, record: dict[str, Any]) -> bool:
    """Refuse a mask that cannot be drawn on `record`'s image, and say whether there is anything to draw."""
    if type(segmentation) is list:
        drawable = False
        for polygon in segmentation:
            if type(polygon) is not list or len(polygon) % 2:
                raise ValueError("a polygon of its segmentation is not a list of x, y pairs")
            drawable = drawable or len(polygon) >= 6
        if not drawable and len(segmentation) >= 3 and all(len(point) == 2 for point in segmentation):
            raise ValueError("its segmentation lists points, not polygons of the form [x1, y1, x2, y2, ...]")
        return drawable
    size, counts = segmentation["size"], segmentation["counts"]
    stated = [record["height"], record["width"]]
    if len(size) != 2 or (all(stated) and size != stated):
        raise ValueError(f"its mask's size is {size}, but the image's height and width are {stated}")
    if not counts or (isinstance(counts, list) and sum(counts) != size[0] * size[1]):
        raise ValueError(f"its mask's counts do not add up to {size[0]}x{size[1]}")
    if isinstance(counts, str):
        checked_rle.area(segmentation)  # raises ValueError where pycocotools would write past its buffer
    return True


def encoded(segmentation: Any, record: dict[str, Any]) -> dict[str, Any]:
    """Return polygons or either form of RLE as compressed RLE."""
    if isinstance(segmentation, list):
        size = [record["height"], record["width"]]
        polygons = [polygon for polygon in segmentation if len(polygon) >= 6]
        mask = rle.merge(rle.frPyObjects(polygons or [[0.0] * 6], *size))
    elif isinstance(segmentation["counts"], list):
        mask = rle.frPyObjects(segmentation, *segmentation["size"])
    else:
        return segmentation
    return {"size": mask["size"], "counts": mask["counts"].decode()}
