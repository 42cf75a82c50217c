"""Stand in for `mmcv._ext`, which no longer compiles, with torchvision's operators.

mmcv's Python wrappers pass most arguments by keyword and expect results in the buffers they hand over.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision import ops

from mmext.compat.precision import widened
from mmext.errors import UserError

_AVERAGE_POOLING = 1


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float()
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return ops.nms(boxes, scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    *_argmax: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    if pool_mode != _AVERAGE_POOLING:
        _unavailable("roi_align(pool_mode='max')")()
    features = widened(features)
    size = aligned_height, aligned_width
    # The raw operator: in deterministic mode the public function compiles a Python version.
    output.copy_(
        torch.ops.torchvision.roi_align(features, rois.to(features), spatial_scale, *size, sampling_ratio, aligned)
    )


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    _argmax_y: Tensor,
    _argmax_x: Tensor,
    grad_input: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    grad = widened(grad_output)
    sizes = aligned_height, aligned_width, *grad_input.shape
    grad_input.copy_(
        torch.ops.torchvision._roi_align_backward(grad, rois.to(grad), spatial_scale, *sizes, sampling_ratio, aligned)
    )


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(_focal_loss(logits, target, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        (grad,) = torch.autograd.grad(_focal_loss(logits, target, weight, gamma, alpha).sum(), logits)
    grad_input.copy_(grad)


def _focal_loss(logits: Tensor, target: Tensor, weight: Tensor, gamma: float, alpha: float) -> Tensor:
    logits = widened(logits)
    # mmdet numbers the background one past the classes.
    one_hot = F.one_hot(target, logits.shape[1] + 1)[:, :-1].to(logits)
    loss = ops.sigmoid_focal_loss(logits, one_hot, alpha, gamma)
    return loss * F.pad(weight, (0, 1), value=1.0)[target, None] if weight.numel() else loss


def _unavailable(name: str) -> Callable[..., Any]:
    def refuse(*_args: Any, **_kwargs: Any) -> Any:
        raise UserError(
            f"mmcv's compiled operator {name} is not available: mmext supplies NMS, RoIAlign and sigmoid "
            "focal loss only. Choose a module that does not need it, or install a compiled mmcv."
        )

    return refuse


_SUPPLIED: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        nms,
        roi_align_forward,
        roi_align_backward,
        sigmoid_focal_loss_forward,
        sigmoid_focal_loss_backward,
    )
}
# mmcv's environment report asks for these two.
_SUPPLIED |= dict.fromkeys(("get_compiler_version", "get_compiling_cuda_version"), lambda: "not compiled")


def lookup(name: str) -> Callable[..., Any]:
    """Return the operator `name`. mmcv asks for all of them on import, so a missing one fails when called."""
    if name.startswith("__"):
        raise AttributeError(name)
    return _SUPPLIED.get(name) or _unavailable(name)
