"""Detection data in PASCAL VOC's layout."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mmext.data.classes import metainfo_of
from mmext.data.coco_values import flag, number
from mmext.data.detection import DetectionSplit
from mmext.data.folders import IMAGE_SUFFIXES, files_under, read_list, repeated, shown
from mmext.data.limits import DEEPEST_XML, MOST_XML_BYTES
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
        records = [record for home, listing in self._parts() for record in self._read_part(home, listing)]
        self.note_misspelt_classes({one["bbox_label"] for record in records for one in record["instances"]})
        if self.test_mode and (twice := repeated(record["img_id"] for record in records)):
            self.problems.append(
                f"The lists of {self.split} share the name {some(twice)}, and the devkit's files know an image "
                "by its name alone. Score each list on its own."
            )
        return records

    def _read_part(self, home: Path, listing: Path) -> list[dict[str, Any]]:
        image_folder, label_folder = (self.root / home / name for name in ("JPEGImages", "Annotations"))
        images, labels = files_under(image_folder, IMAGE_SUFFIXES), files_under(label_folder, (".xml",))
        records = []
        for name in read_list(self.root / listing, images or labels):
            record: dict[str, Any] = {"img_id": name, "img_path": images.get(name, ""), "instances": []}
            try:
                if self.needs_images and name not in images:
                    raise UserError(f"{image_folder} has no image for {shown(name)}, named in {listing}. Restore it.")
                if self.labelled and name not in labels:
                    raise UserError(f"{label_folder} has no {shown(name)}.xml, named in {listing}. Restore it.")
                if self.labelled:
                    record |= self._read_labels(labels[name])
                self.fill_in_size(record)
                records.append(record)
            except UserError as error:
                self.problems.append(str(error))
        return records

    def _read_labels(self, path: str) -> dict[str, Any]:
        try:
            root = _parsed(path)
            size = root.find("size")
            labels: dict[str, Any] = {
                side: int(number(_text(size, side) or 0, f"<size/{side}>")) for side in ("width", "height")
            }
            instances = (self._instance(element, path) for element in root.iter("object"))
            return labels | {"instances": [instance for instance in instances if instance]}
        except (OSError, ElementTree.ParseError, ValueError, LookupError) as error:
            unreadable = "invalid token" in str(error) or "encoding" in str(error)
            cure = "Save it as UTF-8, with & written as &amp;." if unreadable else "Correct the file."
            raise UserError(f"Cannot read {path} as VOC labels: {error}. {cure}") from error

    def _instance(self, element: ElementTree.Element, path: str) -> dict[str, Any] | None:
        """Read direct children only: a <part> has a name and a box too."""
        if not len(element):  # some tools write <object/> for an image without any
            return None
        label, boxes = self.label_of(_text(element, "name") or "", path), element.findall("bndbox")
        if label is None:
            self.drop_stranger()
            return None
        if len(boxes) != 1:
            raise ValueError(f"an <object> has {len(boxes)} <bndbox>, not 1")
        corners = [number(_text(boxes[0], name), f"<bndbox/{name}>") for name in ("xmin", "ymin", "xmax", "ymax")]
        if corners[0] > corners[2] or corners[1] > corners[3]:
            raise ValueError(f"the box {corners} ends before it starts")
        difficult = _text(element, "difficult")
        difficult = None if difficult == "Unspecified" else difficult  # VOC's word for an empty field
        return {
            "bbox": [value + shift for value, shift in zip(corners, TO_EDGES, strict=True)],
            "bbox_label": label,
            "ignore_flag": int(bool(flag(difficult, "<difficult>") and self.ignores_difficult)),
        }

    def is_degenerate(self, box: Sequence[float]) -> bool:
        return min(box[2] - box[0], box[3] - box[1]) <= 1  # a stray click: xmin == xmax or ymin == ymax


def _parsed(path: str) -> ElementTree.Element:
    """Return the file's <annotation>, with every tag in lower case and free of its namespace."""
    if os.path.getsize(path) > MOST_XML_BYTES:
        raise ValueError(f"it is past the limit of {MOST_XML_BYTES // 2**20} MiB")
    data = Path(path).read_bytes()
    if b"<!ENTITY" in data.replace(b"\0", b""):  # in UTF-16 too
        raise ValueError("it declares an entity, which could expand without limit")
    root = ElementTree.fromstring(data.lstrip())
    level, depth = [root], 0
    while level:
        if (depth := depth + 1) > DEEPEST_XML:
            raise ValueError(f"it is nested past the limit of {DEEPEST_XML} levels")
        for element in level:
            element.tag = element.tag.rpartition("}")[2].lower()
        level = [child for element in level for child in element]
    if root.tag != "annotation" and root.find(".//object") is None:  # it would pass for an image without objects
        raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
    return root


def _text(parent: ElementTree.Element | None, tag: str) -> str | None:
    text = None if parent is None else parent.findtext(tag)
    return text and text.strip()


@DATASETS.register_module()
class Voc(VocFolders):
    NAME, METAINFO, WITHHELD = "VOC", metainfo_of("VOC"), ("VOC2012/test",)
    WHERE_TO_GET = (
        "Unpack VOCtrainval_06-Nov-2007.tar, VOCtest_06-Nov-2007.tar and VOCtrainval_11-May-2012.tar "
        "from the PASCAL VOC challenge's pages."
    )
