"""Semantic segmentation data: a folder of images and a folder of masks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from cityscapesscripts.helpers.labels import labels as cityscapes_labels

from mmext.data.base import Split
from mmext.data.classes import metainfo_of
from mmext.data.folders import IMAGE_SUFFIXES, files_under, for_split, read_list, shown
from mmext.data.limits import MOST_CLASSES
from mmext.data.masks import MaskCoding
from mmext.errors import UserError, some
from mmext.registry import DATASETS


@DATASETS.register_module()
class MaskFolders(Split):
    """Images and PNG masks of the same names. `metainfo` gives the classes.

    Args:
        images, masks: Folders under `data_root`.
        image_list: A file that names the split's images. Default: all in the folder.
        image_suffix, mask_suffix: What follows the name that an image and its mask share.
        class_values: Each class's value in the masks. Default: 0, 1, 2 and so on.
        ignore_values: The values of unlabelled pixels, besides 255.
    """

    METRIC = "mmext.SegmentationMetric"
    UNLABELLED_COLOUR: tuple[int, ...] | None = None
    PALETTE_PREDICTIONS = False  # whether the evaluation server wants palette PNGs
    DEFAULTS: dict[str, Any] = {}

    def __init__(
        self,
        images: str | None = None,
        masks: str | None = None,
        image_list: str | None = None,
        image_suffix: str | None = None,
        mask_suffix: str | None = None,
        class_values: Sequence[int] | None = None,
        ignore_values: Sequence[int] | None = None,
        lazy_init: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(lazy_init=True, **options)
        default = self.DEFAULTS.get
        self.images = for_split(images or default("images", "images/{split}"), self.split)
        self.masks = for_split(masks or default("masks", "annotations/{split}"), self.split)
        self.image_list = for_split(image_list or default("image_list", ""), self.split)
        image_suffix = image_suffix or default("image_suffix")
        self.image_suffixes = (image_suffix,) if image_suffix else IMAGE_SUFFIXES
        self.mask_suffix = mask_suffix or default("mask_suffix", ".png")
        values = class_values or default("class_values", range(len(self.classes)))
        if ignore_values is None:
            ignore_values = [value for value in default("ignore_values", ()) if value not in values]
        self.coding = self._coding(values, [ignore_values] if isinstance(ignore_values, int) else ignore_values)
        if not lazy_init:
            self.full_init()

    def _coding(self, values: Sequence[int], ignored: Sequence[int]) -> MaskCoding:
        if not 0 < len(self.classes) == len(set(values)) == len(values) <= MOST_CLASSES:
            raise UserError(
                f"{self.name} has {len(self.classes)} names in metainfo.classes and {len(set(values))} "
                f"class_values. Give one value for each of 1 to {MOST_CLASSES} classes."
            )
        if strange := [value for value in (*values, *ignored) if value not in range(256)]:
            raise UserError(f"{self.name} has {some(strange)} in class_values or ignore_values. Use 0 to 255.")
        if both := [value for value in ignored if value in values]:
            raise UserError(
                f"{self.name} has {some(both)} in ignore_values, but its classes are numbered {some(values)}. "
                "Set class_values to each class's value in the masks."
            )
        palette = [tuple(colour) for colour in self._metainfo["palette"]]
        uses = Counter(palette)
        colours = {colour: value for colour, value in zip(palette, values, strict=True) if uses[colour] == 1}
        if self.UNLABELLED_COLOUR and 255 not in values:
            colours.setdefault(self.UNLABELLED_COLOUR, ignored[0] if ignored else 255)
        return MaskCoding(values, ignored, colours)

    def expected_paths(self) -> list[str]:
        return (
            [self.images] * self.needs_images + [self.masks] * self.labelled + [self.image_list] * bool(self.image_list)
        )

    def read_records(self) -> list[dict[str, Any]]:
        images = files_under(self.root / self.images, self.image_suffixes)
        masks = files_under(self.root / self.masks, (self.mask_suffix,)) if self.labelled else {}
        if not (self.needs_images or images):
            images = {name: f"{self.root / self.images / name}{self.image_suffixes[0]}" for name in masks}
        names = read_list(self.root / self.image_list, images) if self.image_list else sorted(images | masks)
        records = []
        for name in names:
            if name not in images:
                self.problems.append(f"{self.root / self.images} has no image for {shown(name)}. Restore it.")
            elif self.labelled and name not in masks:
                self.problems.append(
                    f"{self.root / self.masks} has no mask for {name}. Restore {name}{self.mask_suffix}, or set "
                    "the data set's mask_suffix to what follows the image's name."
                )
            else:
                records.append({"img_path": images[name]} | ({"seg_map_path": masks[name]} if masks else {}))
        return records

    def get_data_info(self, idx: int) -> dict[str, Any]:
        # The last two let mmseg's own LoadAnnotations apply the same mapping.
        shared = {"mask_coding": self.coding, "label_map": self.coding.label_map, "reduce_zero_label": False}
        return super().get_data_info(idx) | shared | {"seg_fields": []}


@DATASETS.register_module()
class ADE20K(MaskFolders):
    NAME, METAINFO, WITHHELD = "ADE20K", metainfo_of("ADE20K"), ("testing",)
    WHERE_TO_GET = "It comes as ADEChallengeData2016.zip from http://sceneparsing.csail.mit.edu/."
    UNLABELLED_COLOUR = (0, 0, 0)
    DEFAULTS = {"class_values": range(1, 151), "ignore_values": (0,)}


@DATASETS.register_module()
class Cityscapes(MaskFolders):
    NAME, METAINFO, WITHHELD = "Cityscapes", metainfo_of("Cityscapes"), ("test",)
    METRIC = "mmext.CityscapesMetric"
    WHERE_TO_GET = (
        "Register at https://www.cityscapes-dataset.com/ and unpack leftImg8bit_trainvaltest.zip and "
        "gtFine_trainvaltest.zip."
    )
    UNLABELLED_COLOUR = (0, 0, 0)
    DEFAULTS = {
        "images": "leftImg8bit/{split}",
        "masks": "gtFine/{split}",
        "image_suffix": "_leftImg8bit.png",
        "mask_suffix": "_gtFine_labelIds.png",
        "class_values": [label.id for label in cityscapes_labels if not label.ignoreInEval],
        "ignore_values": [label.id for label in cityscapes_labels if label.ignoreInEval and label.id >= 0],
    }


@DATASETS.register_module()
class VocSegmentation(MaskFolders):
    NAME, METAINFO, WITHHELD = "VOC12", metainfo_of("VOC12"), ("test",)
    WHERE_TO_GET = "It comes as VOCtrainval_11-May-2012.tar from the PASCAL VOC 2012 challenge's page."
    UNLABELLED_COLOUR = (224, 224, 192)
    PALETTE_PREDICTIONS = True
    DEFAULTS = {
        "images": "VOC2012/JPEGImages",
        "masks": "VOC2012/SegmentationClass",
        "image_list": "VOC2012/ImageSets/Segmentation/{split}.txt",
    }
