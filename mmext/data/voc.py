"""Detection data in PASCAL VOC's layout."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mmdet.datasets import VOCDataset

from mmext.data.base import IMAGE_SUFFIXES, files_under, read_list
from mmext.data.detection import DetectionSplit
from mmext.data.images import opened
from mmext.errors import UserError, some
from mmext.registry import DATASETS

# VOC counts pixels from 1 and includes both ends; ours are edges, counted from 0.
TO_EDGES = (-1, -1, 0, 0)


@DATASETS.register_module()
class VocFolders(DetectionSplit):
    """`JPEGImages/`, `Annotations/` and `ImageSets/Main/<list>.txt`.

    `split` is a list's name, after its folder if that lies below `data_root`, and `+` joins several:
    "train", or "VOC2007/trainval+VOC2012/trainval".

    Args:
        train_on_difficult: Learn from `difficult` objects too. Scoring always ignores them.
    """

    METRIC = "mmext.VocMetric"

    def __init__(self, train_on_difficult: bool = False, **options: Any) -> None:
        self.ignores_difficult = options.get("test_mode") or not train_on_difficult
        super().__init__(**options)

    def _parts(self) -> list[tuple[Path, Path]]:
        parts = map(Path, self.split.split("+"))
        return [(part.parent, part.parent / "ImageSets" / "Main" / f"{part.name}.txt") for part in parts]

    def expected_paths(self) -> list[str]:
        folders = ["JPEGImages"] * self.needs_images + ["Annotations"] * self.labelled
        return [str(p) for home, names in self._parts() for p in (*(home / f for f in folders), names)]

    def read_records(self) -> list[dict[str, Any]]:
        records = []
        for home, listing in self._parts():
            names, folder = read_list(self.root / listing), self.root / home / "JPEGImages"
            images = files_under(folder, IMAGE_SUFFIXES)
            if self.needs_images and (missing := [name for name in names if name not in images]):
                raise UserError(f"{folder} has no image for {some(missing)}. Restore the files.")
            for name in names:
                record: dict[str, Any] = {"img_id": name, "img_path": images.get(name, ""), "instances": []}
                if self.labelled:
                    record |= self._read_labels(self.root / home / "Annotations" / f"{name}.xml")
                if self.needs_images and not (record.get("width") and record.get("height")):
                    with opened(images[name]) as image:
                        record["width"], record["height"] = image.size
                records.append(record)
        return records

    def _read_labels(self, path: Path) -> dict[str, Any]:
        try:
            root = ElementTree.parse(path).getroot()
            labels: dict[str, Any] = {side: int(_number(root, f"size/{side}", 0)) for side in ("width", "height")}
            labels["instances"] = []
            for element in root.findall("object"):  # direct children only: a <part> has a name and box too
                label = self.label_of(element.findtext("name", ""), path)
                if label is None:
                    self.dropped["objects of other classes"] += 1
                    continue
                corners = [_number(element, f"bndbox/{name}") for name in ("xmin", "ymin", "xmax", "ymax")]
                if corners[0] > corners[2] or corners[1] > corners[3]:
                    raise ValueError(f"the box {corners} ends before it starts")
                labels["instances"].append(
                    {
                        "bbox": [value + shift for value, shift in zip(corners, TO_EDGES, strict=True)],
                        "bbox_label": label,
                        "ignore_flag": int(bool(_number(element, "difficult", 0) and self.ignores_difficult)),
                    }
                )
        except (OSError, ElementTree.ParseError, ValueError) as error:
            raise UserError(f"Cannot read {path} as VOC labels: {error}. Correct the file.") from error
        return labels

    def is_degenerate(self, box: Sequence[float]) -> bool:
        return min(box[2] - box[0], box[3] - box[1]) <= 1  # a stray click: xmin == xmax or ymin == ymax


def _number(parent: ElementTree.Element, path: str, default: float | None = None) -> float:
    text = parent.findtext(path, "").strip()
    if not text and default is not None:
        return default
    try:
        value = float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"<{path}> is {text!r}, not a number")
    return value


@DATASETS.register_module()
class Voc(VocFolders):
    NAME, METAINFO, WITHHELD = "VOC", VOCDataset.METAINFO, ("VOC2012/test",)
    WHERE_TO_GET = (
        "Unpack VOCtrainval_06-Nov-2007.tar, VOCtest_06-Nov-2007.tar and VOCtrainval_11-May-2012.tar "
        "from the PASCAL VOC challenge's pages."
    )
