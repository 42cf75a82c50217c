"""What the COCO and VOC readers share."""

import difflib
from collections.abc import Sequence
from typing import Any

from mmext.data.base import Split
from mmext.data.folders import portable
from mmext.data.images import opened
from mmext.errors import UserError, some


def folded(name: str) -> str:
    """A class's name, whatever its case and spacing."""
    return " ".join(portable(name).casefold().split())


class DetectionSplit(Split):
    """Records hold `img_id`, `width`, `height` and mmdet's `instances`. `metainfo` gives the classes.

    Args:
        other_classes: "refuse" objects of a class that is not in `metainfo`, or "drop" them.
    """

    def __init__(self, other_classes: str = "refuse", **options: Any) -> None:
        if other_classes not in ("refuse", "drop"):
            raise UserError(f"other_classes is {other_classes!r}. Choose 'refuse' or 'drop'.")
        self.other_classes = other_classes
        self._labels: dict[str, int] = {}
        self._strangers: dict[str, object] = {}  # the names that are not classes, and where each was first met
        super().__init__(**options)

    def known_label(self, name: str) -> int | None:
        if not self._labels:
            self._labels = {folded(known): i for i, known in enumerate(self.classes)}
            self._labels |= {known: i for i, known in enumerate(self.classes)}
        return self._labels[name] if name in self._labels else self._labels.get(folded(name))

    def label_of(self, name: str, source: object) -> int | None:
        """Return the index of the class called `name` in any case or padding, or None to drop the object."""
        label = self.known_label(name)
        if label is None and name not in self._strangers:
            self._strangers[name] = source
            if self.other_classes != "drop":
                self.problems.append(
                    f"{source} has the class {name!r}, which is not among {self.name}'s ({some(self.classes)}). "
                    "Add it to metainfo.classes, or set the data set's other_classes='drop'."
                )
        return label

    def drop_stranger(self) -> None:
        if self.other_classes == "drop":
            self.dropped["objects of other classes"] += 1

    def note_misspelt_classes(self, present: set[int]) -> None:
        """Dropping other classes would hide a slip in the name of a wanted one."""
        if self.other_classes == "drop" and not self.test_mode:
            for name in (name for label, name in enumerate(self.classes) if label not in present):
                for close in difflib.get_close_matches(name, self._strangers, n=1, cutoff=0.8):
                    self.problems.append(
                        f"{self._strangers[close]} has the class {close!r}, which would be dropped, while "
                        f"{name!r} is nowhere in the labels. Correct or remove it in metainfo.classes."
                    )

    def fill_in_size(self, record: dict[str, Any]) -> None:
        """Take from the image a size that the labels omit or give as 0."""
        if self.needs_images and not (record.get("width") and record.get("height")):
            with opened(record["img_path"]) as image:
                record["width"], record["height"] = image.size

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
