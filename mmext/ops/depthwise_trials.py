"""Choose a GPU's depthwise method by trying each: it must first agree with conv2d there, and then be the fastest."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

from mmext.ops.depthwise_cudnn import uses_tf32

Convolve = Callable[[Tensor, Tensor, Tensor, str], Tensor]

_LOGGER = logging.getLogger(__name__)
# The largest error allowed, as a share of the largest value: a few times what rounding causes.
_TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 5e-3, torch.float32: 2e-4, torch.float64: 1e-10}
_TF32_TOLERANCE = 5e-3
# A timing is the best of a few bursts of calls, and is cut short for a slow method.
_BURSTS, _BURST_CALLS, _ENOUGH_SECONDS = 4, 4, 0.05
# Another method displaces conv2d only if it takes at most this share of its time, since a short timing is noisy.
_CLEAR_GAIN = 0.9

_choices: dict[tuple[object, ...], str] = {}


def chosen(convolve: Convolve, x: Tensor, weight: Tensor, training: bool, methods: Sequence[str]) -> str:
    """Return "torch" or one of `methods`, trying them once for each bucket of shapes.

    In torch's deterministic mode nothing is timed: the first of `methods` that agrees with conv2d is taken.
    """
    timed = not torch.are_deterministic_algorithms_enabled()
    sizes = [(x.shape[axis] - 1).bit_length() for axis in (0, 2, 3)]  # each up to a power of two
    bucket = x.device, x.dtype, uses_tf32(x), x.is_contiguous(), weight.shape, *sizes, training, timed
    if bucket not in _choices:
        if x.is_cuda and torch.cuda.is_current_stream_capturing():
            return "torch"  # a trial waits for the device, which a capture forbids
        # A new thread has none of the caller's state: autocast, grad mode, a checkpoint's hooks or a FLOP counter.
        with ThreadPoolExecutor(1) as thread:
            _choices[bucket] = thread.submit(_trial, convolve, x, weight, training, methods, timed).result()
    return _choices[bucket]


def _trial(convolve: Convolve, x: Tensor, weight: Tensor, training: bool, methods: Sequence[str], timed: bool) -> str:
    layer = f"Depthwise {weight.shape[2]}x{weight.shape[3]} on {'x'.join(map(str, x.shape))} {x.dtype}"
    tolerance = _TF32_TOLERANCE if uses_tf32(x) else _TOLERANCES[x.dtype]
    seconds: dict[str, float] = {}
    # The caller may be autograd's own thread for this device, so the backward passes must not wait for that.
    with torch.cuda.device_of(x), torch.autograd.set_multithreading_enabled(False):
        run, expected = _random_problem(convolve, x, weight, training), None
        for method in ("torch", *methods):
            try:
                if expected is None:
                    expected = run(method)
                else:
                    _require_agreement(run(method), expected, tolerance)
                seconds[method] = _seconds(partial(run, method), x.device) if timed else 0.0
            except Exception as error:
                if not timed and isinstance(error, torch.OutOfMemoryError):
                    raise  # a repeatable choice cannot depend on free memory
                _LOGGER.warning("%s: rejected %s (%s: %s)", layer, method, type(error).__name__, error)
                if expected is None:
                    return "torch"
    if timed:
        best = min(seconds, key=lambda name: seconds[name] * (_CLEAR_GAIN if name == "torch" else 1), default="torch")
        reason = ", ".join(f"{name} {1000 * value:.2f} ms" for name, value in seconds.items())
    else:
        best, reason = next((name for name in methods if name in seconds), "torch"), "the deterministic rule"
    _LOGGER.info("%s, %s: using %s (%s)", layer, "training" if training else "inference", best, reason)
    return best


def _random_problem(convolve: Convolve, x: Tensor, weight: Tensor, training: bool) -> Callable[[str], list[Tensor]]:
    """Return a function from a method to its results. The real values would not do: they may be zero or not finite."""
    generator = torch.Generator(x.device).manual_seed(0)
    blanks = torch.empty_like(x), torch.empty_like(x), torch.empty_like(weight), weight.new_empty(len(weight))
    x, grad, weight, bias = (blank.normal_(generator=generator) for blank in blanks)
    weight /= weight[0].numel() ** 0.5
    leaves = [tensor.requires_grad_(training) for tensor in (x, weight)]

    def run(method: str) -> list[Tensor]:
        y = convolve(x, weight, bias, method)
        return [y.detach(), *torch.autograd.grad(y, leaves, grad)] if training else [y]

    return run


def _require_agreement(actual: list[Tensor], expected: list[Tensor], tolerance: float) -> None:
    for name, ours, theirs in zip(("output", "input gradient", "weight gradient"), actual, expected, strict=False):
        error = float((ours - theirs).abs_().max() / theirs.abs().max())
        if not error <= tolerance:  # true of NaN too
            raise ArithmeticError(f"its {name} differs from conv2d's by {error:.1e}")


def _seconds(job: Callable[[], object], device: torch.device) -> float:
    """Time calls in a row, as a network makes them: launching one overlaps with running the last."""
    synchronise = torch.get_device_module(device).synchronize
    times: list[float] = []
    while len(times) < _BURSTS and _BURST_CALLS * min(times, default=0) < _ENOUGH_SECONDS:
        synchronise()
        start = time.perf_counter()
        for _ in range(_BURST_CALLS):
            job()
        synchronise()
        times.append((time.perf_counter() - start) / _BURST_CALLS)
    return min(times)
