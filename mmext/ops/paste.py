"""Paste a detector's small masks into the image, touching only the pixels around each box."""

import torch
from torch import Tensor


def paste_masks(masks: Tensor, boxes: Tensor, height: int, width: int, threshold: float) -> Tensor:
    """Resize (N, h, w) probabilities bilinearly into their (N, 4) `boxes`, and compare them with `threshold`.

    The (N, height, width) result lies column by column in memory, which is the order of COCO's run lengths.
    """
    pasted = torch.zeros(len(masks), width, height, dtype=torch.bool, device=masks.device)
    with torch.autocast(masks.device.type, enabled=False):
        columns = _sampling(boxes[:, 0], boxes[:, 2], width, masks.shape[2]) @ masks.float().mT
        rows = _sampling(boxes[:, 1], boxes[:, 3], height, masks.shape[1]).mT
        reach = torch.cat([boxes[:, :2].floor() - 1, boxes[:, 2:].ceil() + 1], dim=1).clamp(min=0).long().tolist()
        for index, (left, top, right, bottom) in enumerate(reach):
            inside = columns[index, left:right] @ rows[index, :, top:bottom]
            pasted[index, left:right, top:bottom] = inside.ge_(threshold)  # comparing into floats is vectorised
    return pasted.mT


def _sampling(start: Tensor, end: Tensor, pixels: int, cells: int) -> Tensor:
    """Return the (N, pixels, cells) weights with which pixel centres read a mask that has zeros around it."""
    across = (torch.arange(pixels, device=start.device) + 0.5 - start[:, None]) / (end - start)[:, None]
    positions = across.nan_to_num(-1, 0.5, 0.5) * cells - 0.5  # as in mmdet, a box of no width reads the middle
    return (positions[..., None] - torch.arange(cells, device=start.device)).abs_().neg_().add_(1).clamp_(min=0)
