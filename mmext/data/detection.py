"""What the COCO and VOC readers share."""

from collections.abc import Sequence
from typing import Any

from mmext.data.base import Split
from mmext.errors import UserError, some


class DetectionSplit(Split):
    """Records hold `img_id`, `width`, `height` and mmdet's `instances`. `metainfo` gives the classes.

    Args:
        other_classes: "refuse" objects of a class that is not in `metainfo`, or "drop" them.
    """

    def __init__(self, other_classes: str = "refuse", **options: Any) -> None:
        self.other_classes = other_classes
        super().__init__(**options)

    def label_of(self, name: str, source: object) -> int | None:
        """Return the index of the class called `name` in any case or padding, or None to drop the object."""
        if not hasattr(self, "_labels"):
            self._labels = {known.strip().casefold(): i for i, known in enumerate(self.classes)}
            self._labels |= {known: i for i, known in enumerate(self.classes)}
        label = self._labels.get(name, self._labels.get(name.strip().casefold()))
        if label is None and self.other_classes != "drop":
            raise UserError(
                f"{source} has the class {name!r}, which is not among {self.name}'s ({some(self.classes)}). "
                "Add it to metainfo.classes, or set the data set's other_classes='drop'."
            )
        return label

    def filter_data(self) -> list[dict[str, Any]]:
        """Leave out of training what cannot be learnt from. Evaluation keeps everything."""
        if self.test_mode:
            return self.data_list
        for record in self.data_list:
            record["instances"] = [one for one in record["instances"] if self._is_usable(one, record)]
        if not (self.filter_cfg or {}).get("filter_empty_gt"):
            return self.data_list
        kept = [record for record in self.data_list if record["instances"]]
        if not kept:
            raise UserError(f"{self.name}: no image of split {self.split} has an object to train on.")
        if len(kept) < len(self.data_list):
            self.dropped["images without objects"] = len(self.data_list) - len(kept)
        return kept

    def _is_usable(self, instance: dict[str, Any], record: dict[str, Any]) -> bool:
        x1, y1, x2, y2 = instance["bbox"]
        if self.is_degenerate(instance["bbox"]):
            self.dropped["boxes of zero size"] += 1
        elif x1 >= record["width"] or y1 >= record["height"] or x2 <= 0 or y2 <= 0:
            self.dropped["boxes outside their image"] += 1
        else:
            return True
        return False

    def is_degenerate(self, box: Sequence[float]) -> bool:
        return min(box[2] - box[0], box[3] - box[1]) < 1
