"""Depthwise convolution as a product of spectra, at a cost that ignores the kernel's size."""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

# Padded values transformed at once: few enough on a CPU to stay in cache through all the steps.
_CHUNK_VALUES = {"cpu": 2**19}
_DEFAULT_CHUNK_VALUES = 2**26


@cache
def _fast_length(least: int) -> int:
    """Return the first multiple of 8 from `least` that has no prime factor above 7."""
    length = -(-least // 8) * 8
    while pow(2 * 3 * 5 * 7, length.bit_length(), length):
        length += 8
    return length


class _Plan:
    """The padded size and channel chunks of one convolution.

    The transform is circular, but zeros of half a kernel suffice: both borders can read the same ones.
    """

    def __init__(self, x: Tensor, weight: Tensor) -> None:
        self.n, self.channels, self.h, self.w = x.shape
        # A tap further from the centre than the map is long only ever meets padding.
        self.ry, self.rx = min(weight.shape[2] // 2, self.h - 1), min(weight.shape[3] // 2, self.w - 1)
        cut_y, cut_x = weight.shape[2] // 2 - self.ry, weight.shape[3] // 2 - self.rx
        self.unused = (cut_x, cut_x, cut_y, cut_y)
        self.size = _fast_length(self.h + self.ry), _fast_length(self.w + self.rx)
        budget = _CHUNK_VALUES.get(x.device.type, _DEFAULT_CHUNK_VALUES)
        self.step = min(self.channels, max(1, budget // (self.n * self.size[0] * self.size[1])))
        self.dtype = torch.promote_types(x.dtype, torch.float32)
        self.maps = x.new_zeros(self.n, self.step, *self.size, dtype=self.dtype)
        # Where the taps lie once the kernel's centre is moved to the origin.
        self.rows = torch.arange(-self.ry, self.ry + 1, device=x.device)[:, None] % self.size[0]
        self.columns = torch.arange(-self.rx, self.rx + 1, device=x.device) % self.size[1]
        self.taps = (self.rows * self.size[1] + self.columns).flatten()
        self.kernels = x.new_zeros(self.step, self.size[0] * self.size[1], dtype=self.dtype)
        # The inverse transform's scale, applied to the few taps in place of the many pixels.
        self.scale = 1 / (self.size[0] * self.size[1])

    def chunks(self) -> Iterator[slice]:
        return (slice(start, start + self.step) for start in range(0, self.channels, self.step))

    def scaled_taps(self, weight: Tensor) -> Tensor:
        return F.pad(weight.to(self.dtype), [-cut for cut in self.unused]).flatten(1) * self.scale

    def kernel_spectra(self, taps: Tensor) -> Tensor:
        kernels = self.kernels[: len(taps)].index_copy_(1, self.taps, taps)
        return torch.fft.rfft2(kernels.view(-1, *self.size))

    def map_spectra(self, maps: Tensor) -> Tensor:
        padded = self.maps[:, : maps.shape[1]]
        padded[..., : self.h, : self.w] = maps
        return torch.fft.rfft2(padded)

    def inverse(self, spectra: Tensor) -> Tensor:
        return torch.fft.irfft2(spectra, s=self.size, norm="forward")

    def maps_from(self, spectra: Tensor) -> Tensor:
        return self.inverse(spectra)[..., : self.h, : self.w]


def forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = torch.empty_like(x)
    if x.numel() == 0:
        return y
    plan = _Plan(x, weight)
    taps = plan.scaled_taps(weight).flip(1)  # conv2d correlates; a product of spectra convolves
    for chunk in plan.chunks():
        spectra = plan.map_spectra(x[:, chunk]).mul_(plan.kernel_spectra(taps[chunk]))
        if bias is not None:
            spectra[..., 0, 0] += bias[chunk]
        y[:, chunk] = plan.maps_from(spectra)
    return y


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, for_x: bool, for_weight: bool
) -> tuple[Tensor | None, Tensor | None]:
    if x.numel() == 0:
        return torch.empty_like(x), torch.zeros_like(weight)
    plan = _Plan(x, weight)
    taps = plan.scaled_taps(weight)
    grad_x = torch.empty_like(x) if for_x else None
    grad_taps = torch.empty_like(taps)
    for chunk in plan.chunks():
        spectra = plan.map_spectra(grad[:, chunk])
        if for_weight:
            products = plan.map_spectra(x[:, chunk]).mul_(spectra.conj())
            # Summed as reals: torch's complex sum is not vectorised.
            correlation = plan.inverse(torch.view_as_complex(torch.view_as_real(products).sum(0)))
            grad_taps[chunk] = correlation.flatten(1).index_select(1, plan.taps)
        if grad_x is not None:
            grad_x[:, chunk] = plan.maps_from(spectra.mul_(plan.kernel_spectra(taps[chunk])))
    if not for_weight:
        return grad_x, None
    used = grad_taps.mul_(plan.scale).view(-1, 1, 2 * plan.ry + 1, 2 * plan.rx + 1)
    return grad_x, F.pad(used, plan.unused)
