"""Draw predictions over their images."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from PIL import Image
from torchvision.utils import draw_bounding_boxes, draw_segmentation_masks

from mmext.data.images import read_rgb
from mmext.registry import HOOKS


def overlay(sample: Any, metainfo: dict[str, Any], least_score: float) -> Image.Image:
    image, palette = read_rgb(sample.img_path), [tuple(colour) for colour in metainfo["palette"]]
    if "pred_sem_seg" in sample:
        indices = sample.pred_sem_seg.data.cpu().long().numpy().reshape(image.shape[:2])
        return Image.fromarray(image // 2 + np.array(palette, np.uint8)[indices] // 2)
    found = sample.pred_instances[sample.pred_instances.scores >= least_score].cpu()
    canvas = torch.tensor(image).permute(2, 0, 1)
    if len(found):
        labels = found.labels.tolist()
        colours: Any = [palette[label] for label in labels]
        if "masks" in found:
            canvas = draw_segmentation_masks(canvas, found.masks, alpha=0.5, colors=colours)
        captions = [f"{metainfo['classes'][k]} {score:.2f}" for k, score in zip(labels, found.scores, strict=True)]
        canvas = draw_bounding_boxes(canvas, found.bboxes, captions, colours)
    return Image.fromarray(canvas.permute(1, 2, 0).numpy())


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
            path.parent.mkdir(parents=True, exist_ok=True)
            overlay(sample, dataset.metainfo, self.least_score).save(path, compress_level=1)
