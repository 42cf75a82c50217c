"""The top class of resized logits, without holding them at full size."""

import torch
from torch import Tensor

from mmext.compat.precision import widened
from mmext.ops.interpolation import strip_rows


def resized_argmax(logits: Tensor, rows: Tensor, columns: Tensor, keep_logits: bool) -> tuple[Tensor, Tensor | None]:
    """Return the (H, W) argmax of `rows @ logits @ columns.T` for (C, h, w) `logits`, and that product if asked."""
    classes, h, w = logits.shape
    height, width, logits = len(rows), len(columns), widened(logits)
    labels = logits.new_empty(height, width)
    resized = logits.new_empty(classes, height, width) if keep_logits else None
    ranks = torch.arange(classes - 1, -1, -1, dtype=logits.dtype, device=logits.device)[:, None]
    step, reads = strip_rows(logits, classes * width), (rows != 0).cpu()
    with torch.autocast(logits.device.type, enabled=False):
        wide = (logits.transpose(0, 1).reshape(h * classes, w) @ columns.T).view(h, -1)
        for top in range(0, height, step):
            strip = slice(top, top + step)
            read = reads[strip].any(0).nonzero()
            reach = slice(int(read[0]), int(read[-1]) + 1)
            scores = (rows[strip, reach] @ wide[reach]).view(-1, classes, width)
            if resized is not None:
                resized[:, strip] = scores.transpose(0, 1)
            # torch's argmax is not vectorised on a CPU; this also takes the first of equal scores.
            labels[strip] = scores.eq_(scores.amax(1, keepdim=True)).mul_(ranks).amax(1)
    return classes - 1 - labels.long(), resized
