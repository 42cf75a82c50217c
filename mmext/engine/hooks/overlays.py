"""Draw predictions over their images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.hooks import Hook
from PIL import Image, ImageDraw, ImageFont
from torchvision.utils import draw_segmentation_masks

from mmext.data.images import read_rgb
from mmext.registry import HOOKS

_LEAST_NAMED_SHARE = 0.005  # of the image; a smaller region would vanish under its name


def overlay(sample: Any, metainfo: dict[str, Any], least_score: float) -> Image.Image:
    image, palette = read_rgb(sample.img_path), [tuple(colour) for colour in metainfo["palette"]]
    if "pred_sem_seg" in sample:
        indices = sample.pred_sem_seg.data.cpu().long().numpy().reshape(image.shape[:2])
        picture = Image.fromarray(image // 2 + np.array(palette, np.uint8)[indices] // 2)
        for label in np.flatnonzero(np.bincount(indices.ravel()) >= _LEAST_NAMED_SHARE * indices.size).tolist():
            _caption(picture, metainfo["classes"][label], _innermost_point(indices, label), "mm", palette[label])
        return picture
    found = sample.pred_instances[sample.pred_instances.scores >= least_score].cpu()
    labels, canvas = found.labels.tolist(), torch.tensor(image).permute(2, 0, 1)
    if labels and "masks" in found:
        canvas = draw_segmentation_masks(canvas, found.masks, alpha=0.5, colors=[palette[k] for k in labels])
    picture = Image.fromarray(canvas.permute(1, 2, 0).numpy())
    # The surest come last, so that nothing covers them.
    for score, label, box in sorted(zip(found.scores.tolist(), labels, found.bboxes.tolist(), strict=True)):
        ImageDraw.Draw(picture).rectangle(box, outline=palette[label], width=1 + min(picture.size) // 400)
        _caption(picture, f"{metainfo['classes'][label]} {score:.2f}", box[:2], "lb", palette[label])
    return picture


def _innermost_point(indices: np.ndarray, label: int) -> list[float]:
    step = max(1, min(indices.shape) // 128)
    inside = np.pad(indices[::step, ::step] == label, 1).view(np.uint8)
    _, _, _, point = cv2.minMaxLoc(cv2.distanceTransform(inside, cv2.DIST_L2, 3))
    return [(coordinate - 1) * step for coordinate in point]


def _caption(picture: Image.Image, text: str, point: Sequence[float], anchor: str, colour: tuple[int, ...]) -> None:
    """Write `text` on a plate of `colour`, moved from `point` only as far as it takes to stay in the picture."""
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(max(9, min(picture.size) // 36))
    left, top, right, bottom = font.getbbox(text, anchor=anchor)
    x = max(min(point[0], picture.width - right - 1), 1 - left)
    y = max(min(point[1], picture.height - bottom - 1), 1 - top)
    draw.rectangle((x + left - 1, y + top - 1, x + right, y + bottom), fill=colour)
    draw.text((x, y), text, "black" if np.dot(colour, (0.3, 0.59, 0.11)) > 128 else "white", font, anchor)


def save_overlay(sample: Any, metainfo: dict[str, Any], least_score: float, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    overlay(sample, metainfo, least_score).save(path, compress_level=1)


@HOOKS.register_module()
class OverlayHook(Hook):
    """Saves a picture of each evaluated image, or of the first `limit` batches, in `out_dir`."""

    def __init__(self, out_dir: str, limit: int | None = None, least_score: float = 0.3) -> None:
        self.out_dir, self.limit, self.least_score = Path(out_dir), limit, least_score

    def _after_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None, mode: str = "train"
    ) -> None:
        if mode == "train" or (self.limit is not None and batch_idx >= self.limit):
            return
        dataset = getattr(runner, f"{mode}_dataloader").dataset
        images = dataset.root / dataset.images if hasattr(dataset, "images") else None
        for sample in outputs:
            name = os.path.relpath(sample.img_path, images or os.path.dirname(sample.img_path))
            path = self.out_dir / f"{os.path.splitext(name)[0]}_overlay.png"
            save_overlay(sample, dataset.metainfo, self.least_score, path)
