"""One differentiable depthwise convolution, and the choice of method behind it."""

from typing import Any

import torch
from torch import Tensor

from mmext.ops import depthwise_direct, depthwise_fft

_METHODS: dict[str, Any] = {"direct": depthwise_direct, "fft": depthwise_fft}
# oneDNN has fast depthwise kernels up to this size in both memory layouts.
_LARGEST_DIRECT_KERNEL = 13
# Below this many multiply-adds, calling a Python operator costs more than it can save.
_LEAST_WORTHWHILE_WORK = 4_000_000


def depthwise_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None = None, method: str = "auto") -> Tensor:
    """Return `conv2d(x, weight, bias, padding="same", groups=C)` for an odd kernel, in the layout of `x`.

    Args:
        x: Maps of shape (N, C, H, W).
        weight: Kernels of shape (C, 1, KH, KW).
        bias: Shape (C,).
        method: "torch" is conv2d itself; "direct" also computes both gradients as forward convolutions;
            "fft" multiplies spectra; "auto" picks one from the shapes, device and dtype.
    """
    _check(x, weight, bias)
    device = x.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device) and x.dtype.itemsize < 8:
        x = x.to(torch.get_autocast_dtype(device))  # the weights stay exact; each method casts what it needs
    elif x.dtype != weight.dtype:
        raise ValueError(f"x is {x.dtype} but weight is {weight.dtype}")
    if method == "auto":
        method = choose_method(x, weight)
    if method == "torch":
        return depthwise_direct.forward(x, weight, bias)
    if method not in _METHODS:
        raise ValueError(f"method must be 'auto', 'torch', 'direct' or 'fft', not {method!r}")
    return _forward(x, weight, bias, method)


def choose_method(x: Tensor, weight: Tensor) -> str:
    """Pick a method by a fixed rule, so that a run repeats bit for bit."""
    _, _, kh, kw = weight.shape
    kernel = max(kh, kw)
    if kernel <= 3 or x.numel() * kh * kw < _LEAST_WORTHWHILE_WORK:
        return "torch"
    if kernel > _LARGEST_DIRECT_KERNEL and x.device.type in ("cpu", "cuda"):
        return "fft"
    return "direct" if x.is_cpu and x.dtype != torch.float64 else "torch"


def _check(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if x.dim() != 4 or weight.dim() != 4 or weight.shape[0] != x.shape[1] or weight.shape[1] != 1:
        raise ValueError(f"expected x (N, C, H, W) and weight (C, 1, KH, KW), got {x.shape}, {weight.shape}")
    if weight.size(2) % 2 == 0 or weight.size(3) % 2 == 0:
        raise ValueError(f"the kernel's sides must be odd, got {tuple(weight.shape[2:])}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"expected a bias of shape ({weight.shape[0]},), got {tuple(bias.shape)}")


def _laid_out_like(result: Tensor, x: Tensor) -> Tensor:
    """Give `result` the strides that the shape-only kernels promise to torch.compile."""
    promised = torch.empty_like(x, device="meta").stride()
    return result if result.stride() == promised else torch.empty_like(x).copy_(result)


@torch.library.custom_op("mmext::depthwise_conv2d", mutates_args=())
def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, method: str) -> Tensor:
    return _laid_out_like(_METHODS[method].forward(x, weight, bias), x)


@torch.library.custom_op("mmext::depthwise_conv2d_backward", mutates_args=())
def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, method: str, for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor]:
    grad_x, grad_weight = _METHODS[method].backward(grad, x, weight, for_x, for_weight)
    return (
        _laid_out_like(grad_x, x) if for_x else x.new_empty(0),
        torch.empty_like(weight).copy_(grad_weight) if for_weight else weight.new_empty(0),
    )


@_forward.register_fake
def _forward_shape(x: Tensor, weight: Tensor, bias: Tensor | None, method: str) -> Tensor:
    return torch.empty_like(x)


@_backward.register_fake
def _backward_shapes(
    grad: Tensor, x: Tensor, weight: Tensor, method: str, for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor]:
    return (
        torch.empty_like(x) if for_x else x.new_empty(0),
        torch.empty_like(weight) if for_weight else weight.new_empty(0),
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, ctx.method = inputs
    ctx.has_bias = inputs[2] is not None
    ctx.save_for_backward(x, weight)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    for_x, for_weight = ctx.needs_input_grad[:2]
    grad_x, grad_weight = _backward(grad, x, weight, ctx.method, for_x, for_weight)
    grad_bias = grad.sum((0, 2, 3), dtype=weight.dtype) if ctx.has_bias else None
    return grad_x if for_x else None, grad_weight if for_weight else None, grad_bias, None


_forward.register_autograd(_differentiate, setup_context=_remember)
