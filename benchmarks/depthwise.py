"""depthwise_conv2d beside conv2d, forward plus backward, in both memory layouts: python -m benchmarks.depthwise.

On a CPU it times float32. On a GPU it times bfloat16 and float32 at two batch sizes, and a plain torch.fft version too.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import torch
from torch.nn import functional as F

from benchmarks.timing import best_seconds, print_header, print_row
from mmext.ops import depthwise_conv2d
from mmext.ops.depthwise import choose_method

LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}
# One 512x512 crop in RepLKNet-31B's four stages, and in ConvNeXt-T's first and third.
GPU_LAYERS = [((128, 128, 128), 31), ((256, 64, 64), 29), ((512, 32, 32), 27), ((1024, 16, 16), 13)]
GPU_LAYERS += [((96, 128, 128), 7), ((384, 32, 32), 7)]
GPU_CASES = [((batch, *shape), kernel) for batch in (2, 16) for shape, kernel in GPU_LAYERS]
CPU_CASES = [
    # RepLKNet-31B and ConvNeXt-T on two 512x512 crops
    ((2, 128, 128, 128), 31),
    ((2, 256, 64, 64), 29),
    ((2, 512, 32, 32), 27),
    ((2, 1024, 16, 16), 13),
    ((2, 384, 32, 32), 7),
    ((2, 96, 128, 128), 7),
    ((2, 512, 32, 32), 5),
    ((2, 128, 128, 128), 3),
    # One 800x1344 image
    ((1, 128, 200, 336), 31),
    ((1, 512, 50, 84), 27),
    ((1, 96, 200, 336), 7),
    # Odd, narrow and tiny maps
    ((2, 256, 97, 97), 29),
    ((3, 50, 37, 53), 15),
    ((3, 50, 37, 53), 11),
    ((3, 50, 37, 53), 9),
    ((3, 50, 37, 53), 5),
    ((3, 50, 37, 53), 3),
    ((16, 768, 7, 7), 7),
    ((2, 64, 8, 8), 27),
    ((2, 64, 19, 19), 7),
    ((2, 64, 26, 26), 5),
]


def conv2d(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return F.conv2d(x, weight, padding=weight.shape[-1] // 2, groups=x.shape[1])


def plain_fft(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """What a user would write, with autograd's gradients. It pads to a multiple of 16, which cuFFT handles well."""
    (h, w), radius = x.shape[2:], weight.shape[-1] // 2
    size = [-(-(side + 2 * radius) // 16) * 16 for side in (h, w)]
    spectra = torch.fft.rfft2(x.float(), size) * torch.fft.rfft2(weight[:, 0].flip(1, 2), size)
    return torch.fft.irfft2(spectra, size)[..., radius : radius + h, radius : radius + w].to(x.dtype)


def operands(
    shape: tuple, kernel: int, layout: torch.memory_format, dtype: torch.dtype = torch.float32, device: str = "cpu"
) -> tuple[torch.Tensor, torch.Tensor]:
    x = torch.randn(shape, dtype=dtype, device=device).contiguous(memory_format=layout).requires_grad_()
    return x, torch.randn(shape[1], 1, kernel, kernel, device=device, requires_grad=True)


def job(convolve: Callable, x: torch.Tensor, weight: torch.Tensor) -> Callable:
    grad = torch.randn_like(x)
    if x.dtype != weight.dtype:  # as in training, where the weights stay float32
        convolve = torch.autocast(x.device.type, x.dtype)(convolve)
    return lambda: torch.autograd.grad(convolve(x, weight), (x, weight), grad)


def gpu_timings(
    cases: Sequence[tuple[tuple, int]] = GPU_CASES, device: str = "cuda", calls: int = 5, budget: float = 0.03
) -> Iterator[dict]:
    """Print a table, and yield each row. A time is that of `calls` in a row, the host's work included, per call."""
    columns = "torch", "Plain FFT", "mmext NCHW / channels-last", "triton", "fft"
    print_header("Input, kernel", "dtype", *(f"{name}, ms" for name in columns), "Chosen", "To torch", "To plain FFT")
    for dtype, (shape, kernel) in product(("bfloat16", "float32"), cases):
        row = {"shape": shape, "kernel": kernel, "dtype": dtype}
        try:
            ms, chosen = _time_sides(shape, kernel, getattr(torch, dtype), device, calls, budget)
        except Exception as error:  # the other rows, and the steps, are still worth having
            print_row(label(shape, kernel), dtype, f"FAILED: {type(error).__name__}", *[""] * 7)
            yield row | {"error": f"{type(error).__name__}: {error}"}
            continue
        best = {side: min(times.values()) for side, times in ms.items()}
        ratios = {f"to_{side}": best[side] / best["mmext"] for side in ("torch", "plain_fft")}
        cells = {side: f"{time:.2f}" for side, time in best.items()}
        cells["mmext"] = " / ".join(f"{time:.2f}" for time in ms["mmext"].values())
        speed_ups = (f"{ratio:.2f}x" for ratio in ratios.values())
        print_row(label(shape, kernel), dtype, *cells.values(), " / ".join(chosen.values()), *speed_ups)
        yield row | {"milliseconds": ms, "chosen": chosen, **ratios}


def _time_sides(shape: tuple, kernel: int, dtype: torch.dtype, device: str, calls: int, budget: float) -> tuple:
    """Return the milliseconds by side and layout, and `auto`'s choice by layout."""

    def burst(one_call: Callable) -> None:
        for _ in range(calls):
            one_call()
        torch.get_device_module(device).synchronize()

    sides = {"torch": conv2d, "plain_fft": plain_fft, "mmext": depthwise_conv2d}
    sides |= {method: partial(depthwise_conv2d, method=method) for method in ("triton", "fft")}
    ms, chosen = {side: {} for side in sides}, {}
    for name, layout in LAYOUTS.items():
        inputs = operands(shape, kernel, layout, dtype, device)
        chosen[name] = choose_method(*inputs)
        bursts = [partial(burst, job(convolve, *inputs)) for convolve in sides.values()]
        for side, seconds in zip(sides, best_seconds(bursts, budget), strict=True):
            ms[side][name] = 1000 * seconds / calls
    return ms, chosen


def label(shape: tuple, kernel: int) -> str:
    return f"{'x'.join(map(str, shape))}, {kernel}"


def print_cpu_timings() -> None:
    print_header("Input, kernel", "torch NCHW / channels-last, ms", "mmext, ms", "Method", "Better of each")
    for shape, kernel in CPU_CASES:
        jobs = [
            job(convolve, *operands(shape, kernel, layout))
            for convolve in (conv2d, depthwise_conv2d)
            for layout in LAYOUTS.values()
        ]
        times = [1000 * seconds for seconds in best_seconds(jobs, budget=0.4)]
        print_row(
            label(shape, kernel),
            f"{times[0]:.2f} / {times[1]:.2f}",
            f"{times[2]:.2f} / {times[3]:.2f}",
            choose_method(torch.empty(shape), torch.empty(shape[1], 1, kernel, kernel)),
            f"{min(times[:2]) / min(times[2:]):.2f}x",
        )


if __name__ == "__main__":
    if torch.cuda.is_available():
        raise SystemExit("\n".join(row["error"] for row in gpu_timings() if "error" in row) or None)
    else:
        print_cpu_timings()
