"""depthwise_conv2d beside conv2d: forward plus backward, float32, CPU, both memory layouts."""

from collections.abc import Callable

import torch
from torch.nn import functional as F

from benchmarks.timing import best_seconds, print_header, print_row
from mmext.ops import depthwise_conv2d
from mmext.ops.depthwise import choose_method

CASES = [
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


def job(convolve: Callable, shape: tuple, kernel: int, layout: torch.memory_format) -> Callable:
    x = torch.randn(shape).contiguous(memory_format=layout).requires_grad_()
    weight = torch.randn(shape[1], 1, kernel, kernel, requires_grad=True)
    grad = torch.randn_like(x)
    return lambda: torch.autograd.grad(convolve(x, weight), (x, weight), grad)


def main() -> None:
    print_header("Input, kernel", "torch NCHW / channels-last, ms", "mmext, ms", "Method", "Better of each")
    for shape, kernel in CASES:
        jobs = [
            job(convolve, shape, kernel, layout)
            for convolve in (conv2d, depthwise_conv2d)
            for layout in (torch.contiguous_format, torch.channels_last)
        ]
        times = [1000 * seconds for seconds in best_seconds(jobs, budget=0.4)]
        print_row(
            f"{'x'.join(map(str, shape))}, {kernel}",
            f"{times[0]:.2f} / {times[1]:.2f}",
            f"{times[2]:.2f} / {times[3]:.2f}",
            choose_method(torch.empty(shape), torch.empty(shape[1], 1, kernel, kernel)),
            f"{min(times[:2]) / min(times[2:]):.2f}x",
        )


if __name__ == "__main__":
    main()
