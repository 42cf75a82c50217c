"""One differentiable depthwise convolution, and the choice of method behind it."""

from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from mmext.compat.exporting import is_exporting
from mmext.ops import depthwise_cudnn, depthwise_direct, depthwise_trials

METHODS = ("auto", "torch", "direct", "fft", "triton")
_DEVICES_WITH_TRIALS = ("cuda",)
# A compiled graph holds one of these in place of a method, and the operator settles it when the graph runs.
_TRIAL_FOR_TRAINING, _TRIAL_FOR_INFERENCE = "trial for training", "trial for inference"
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
            "fft" multiplies spectra; "triton" multiplies matrices on a GPU's tensor cores; "auto" lets
            `choose_method` pick.
    """
    _check(x, weight, bias)
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    device = x.device.type
    if not x.is_meta and torch.is_autocast_enabled(device) and x.dtype.itemsize < 8:
        x = x.to(torch.get_autocast_dtype(device))  # the weights stay exact; each method casts what it needs
    elif x.dtype != weight.dtype:
        raise ValueError(f"x is {x.dtype} but weight is {weight.dtype}")
    return _convolve(x, weight, bias, choose_method(x, weight) if method == "auto" else method)


def choose_method(x: Tensor, weight: Tensor) -> str:
    """Pick a method: on a GPU by a trial, and elsewhere by a fixed rule, so that a run repeats bit for bit."""
    _, _, kh, kw = weight.shape
    kernel = max(kh, kw)
    if is_exporting() or kernel <= 3 or x.numel() * kh * kw < _LEAST_WORTHWHILE_WORK:
        return "torch"
    if x.device.type in _DEVICES_WITH_TRIALS:
        training = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
        if torch.compiler.is_compiling():
            return _TRIAL_FOR_TRAINING if training else _TRIAL_FOR_INFERENCE
        return _by_trial(x, weight, training)
    if kernel > _LARGEST_DIRECT_KERNEL and x.is_cpu:
        return "fft"
    return "direct" if x.is_cpu and x.dtype != torch.float64 else "torch"


def _by_trial(x: Tensor, weight: Tensor, training: bool) -> str:
    if torch.are_deterministic_algorithms_enabled() and max(weight.shape[2:]) <= _LARGEST_DIRECT_KERNEL:
        return "torch"
    on_tensor_cores = x.dtype.itemsize == 2 or depthwise_cudnn.uses_tf32(x)
    methods = ["triton", "fft"] if on_tensor_cores else ["fft"]
    return depthwise_trials.chosen(_convolve, x, weight, training, methods)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, method: str) -> Tensor:
    return depthwise_direct.forward(x, weight, bias) if method == "torch" else _forward(x, weight, bias, method)


def _passes(method: str, x: Tensor, weight: Tensor) -> Any:
    """Return the module with this method's `forward` and `backward`."""
    if method in (_TRIAL_FOR_TRAINING, _TRIAL_FOR_INFERENCE):
        method = _by_trial(x, weight, training=method == _TRIAL_FOR_TRAINING)
    return depthwise_cudnn if method == "torch" else _imported(method)


@cache
def _imported(method: str) -> Any:
    """Import on first use: Triton is slow to import, and absent from some builds of torch."""
    return import_module(f"mmext.ops.depthwise_{method}")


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
    return _laid_out_like(_passes(method, x, weight).forward(x, weight, bias), x)


@torch.library.custom_op("mmext::depthwise_conv2d_backward", mutates_args=())
def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, method: str, for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor]:
    grad_x, grad_weight = _passes(method, x, weight).backward(grad, x, weight, for_x, for_weight)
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
