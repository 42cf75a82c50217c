"""mIoU from an exact confusion matrix, and Cityscapes' official scores."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmext.compat.cityscapes import official_scores
from mmext.data.folders import files_under, portable
from mmext.data.masks import require_same_size
from mmext.data.segmentation import Cityscapes, MaskFolders
from mmext.errors import UserError, some
from mmext.evaluation.base import SavedPredictionsMetric, Scores, percent
from mmext.files import replacing
from mmext.registry import METRICS


@METRICS.register_module()
class SegmentationMetric(SavedPredictionsMetric):
    """mIoU, mAcc and aAcc. Predictions are PNGs named after the images and numbered like the labels."""

    DATASET: type[MaskFolders] = MaskFolders

    def _name_of(self, image: str) -> str:
        return os.path.splitext(os.path.relpath(image, self.dataset.root / self.dataset.images))[0]

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        values = np.array(self.dataset.coding.values, np.uint8)
        for sample in data_samples:
            indices = sample["pred_sem_seg"]["data"].cpu().long().numpy()
            image = Image.fromarray(values[indices.reshape(indices.shape[-2:])])
            if self.dataset.PALETTE_PREDICTIONS:
                image.putpalette(np.array(self.dataset.metainfo["palette"], np.uint8).tobytes())
            path = self.path / f"{self._name_of(sample['img_path'])}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            # Two processes may get the same image, to even out their shares.
            with replacing(path, durable=False) as partial:
                image.save(partial, "PNG", compress_level=1)
            self.results.append(None)

    def pairs(self, folder: Path) -> list[tuple[str, str]]:
        """Return each image's prediction and mask."""
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Give the folder of predicted PNGs.")
        found = files_under(folder, (".png",))
        by_stem = {os.path.basename(name): path for name, path in found.items()}
        masks = {portable(self._name_of(one["img_path"])): one["seg_map_path"] for one in self.dataset.records()}
        unambiguous = len(by_stem) == len(found) and len(set(map(os.path.basename, masks))) == len(masks)
        if unambiguous:  # then the folders need not match
            found, masks = by_stem, {os.path.basename(name): mask for name, mask in masks.items()}
        if missing := [name for name in masks if name not in found]:
            raise UserError(f"{folder} has no PNG for {some(missing)}. Every image of the split needs one.")
        if folder != self.path and (unknown := [name for name in found if name not in masks]):
            raise UserError(f"{folder} has PNGs for {some(unknown)}, outside split {self.dataset.split}.")
        return [(found[name], mask) for name, mask in masks.items()]

    def _count(self, pair: tuple[str, str]) -> np.ndarray:
        """Count pixels by stored label value (rows) and stored predicted value (columns)."""
        predicted, labels = map(self.dataset.coding.read_stored, pair)
        require_same_size(pair[0], predicted.shape, pair[1], labels.shape)
        return np.bincount((labels.astype(np.uint16) << 8 | predicted).ravel(), minlength=256**2)

    def score(self, path: Path) -> Scores:
        counts, pairs = np.zeros(256**2, np.int64), self.pairs(path)
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for count in pool.map(self._count, pairs):
                counts += count
        values = self.dataset.coding.values
        by_class = counts.reshape(256, 256)[values]
        confusion = by_class[:, values]
        hits, labelled = np.diag(confusion), by_class.sum(1)  # predicting "unlabelled" is a miss
        if not labelled.any():
            raise UserError(f"Split {self.dataset.split} has no labelled pixel, so it has no score.")
        if confusion.sum() < labelled.sum() and np.trace(by_class) > hits.sum():
            raise UserError(
                f"The PNGs in {path} seem to number the classes from 0. Number them like "
                f"{self.dataset.name}'s own labels: {some(values)}."
            )
        with np.errstate(invalid="ignore"):
            iou, accuracy = hits / (labelled + confusion.sum(0) - hits), hits / labelled
        means = {"mIoU": np.nanmean(iou), "mAcc": np.nanmean(accuracy), "aAcc": hits.sum() / labelled.sum()}
        scores = Scores({name: percent(value) for name, value in means.items()})
        scores.add_classes("IoU", self.dataset.classes, iou)
        scores.add_classes("Acc", self.dataset.classes, accuracy)
        return scores


@METRICS.register_module()
class CityscapesMetric(SegmentationMetric):
    """Adds cityscapesscripts' class and category scores. The iIoU ones need the instanceIds files."""

    DATASET = Cityscapes

    def score(self, path: Path) -> Scores:
        scores = super().score(path)
        predictions, masks = zip(*self.pairs(path), strict=True)
        instances = any(os.path.isfile(mask.replace("labelIds", "instanceIds")) for mask in masks)
        official = official_scores(predictions, masks, instances)
        for name, key in (
            ("class_IoU", "Classes"),
            ("category_IoU", "Categories"),
            ("class_iIoU", "InstClasses"),
            ("category_iIoU", "InstCategories"),
        ):
            known = instances or "Inst" not in key
            scores.metrics[name] = percent(official[f"averageScore{key}"]) if known else None
        categories = {name: value for name, value in official["categoryScores"].items() if name != "void"}
        scores.add_classes("category_IoU", list(categories), categories.values())
        return scores
