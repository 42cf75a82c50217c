"""Cross-entropy of upsampled logits that never holds them at full size."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mmext.compat.precision import widened
from mmext.ops.interpolation import interpolation_matrix, strip_rows


def upsampled_cross_entropy(
    logits: Tensor, labels: Tensor, ignore_index: int = 255, align_corners: bool = False
) -> tuple[Tensor, Tensor]:
    """Resize (N, C, h, w) `logits` bilinearly to the (N, H, W) `labels` and compare them, in float32.

    Returns the cross-entropy summed over labelled pixels, and how many of those have the top logit.
    """
    with torch.autocast(logits.device.type, enabled=False):
        return _StripwiseLoss.apply(widened(logits), labels, ignore_index, align_corners)


class _StripwiseLoss(torch.autograd.Function):
    """Takes each strip's gradient back to the low resolution while the strip is at hand."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, ignore_index: int, align_corners: bool
    ) -> tuple[Tensor, Tensor]:
        _, classes, h, w = logits.shape
        height, width = labels.shape[1:]
        rows = interpolation_matrix(h, height, align_corners, logits).contiguous()
        columns = interpolation_matrix(w, width, align_corners, logits)
        step = strip_rows(logits, classes * width)
        labelled = (labels != ignore_index).unsqueeze(2)
        targets = labels.unsqueeze(2) * labelled
        weights = labelled.to(logits.dtype)
        losses, hits = torch.empty_like(weights), torch.empty_like(labelled)
        grad = torch.empty_like(logits)

        for i, image in enumerate(logits):
            wide = (image.transpose(0, 1).reshape(h * classes, w) @ columns.T).view(h, -1)
            grad_wide = torch.zeros_like(wide)
            for top in range(0, height, step):
                strip = slice(top, top + step)
                # The source rows that can reach this strip under either corner convention.
                reach = slice(max(0, top * h // height - 2), (top + step) * h // height + 3)
                target, weight = targets[i, strip], weights[i, strip]
                scores = (rows[strip, reach] @ wide[reach]).view(-1, classes, width)
                margin = scores.sub_(scores.amax(1, keepdim=True)).gather(1, target)
                total = scores.exp_().sum(1, keepdim=True)
                losses[i, strip], hits[i, strip] = total.log() - margin, margin == 0
                scores.mul_(weight / total).scatter_add_(1, target, -weight)
                grad_wide[reach].addmm_(rows[strip, reach].T, scores.flatten(1))
            grad[i] = (grad_wide.view(-1, width) @ columns).view(h, classes, w).transpose(0, 1)

        correct = (hits & labelled).sum()
        ctx.save_for_backward(grad)
        ctx.mark_non_differentiable(correct)
        return (losses * weights).sum(), correct

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_loss: Tensor, _grad_correct: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * grad_loss, None, None, None
