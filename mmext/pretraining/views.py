"""Turn crops into views, on the training device: colour, blur, the high-pass filter, then masks."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from mmext.errors import UserError
from mmext.heads.preprocessors import BackboneInput
from mmext.ops import gaussian_blur
from mmext.pretraining.colour import jitter
from mmext.pretraining.masks import Masks
from mmext.registry import MODELS

_CPU_CHUNK_VALUES = 2**21  # few enough to stay in cache through all the steps


@MODELS.register_module()
class Views(BackboneInput):
    """Gives `inputs` of shape (views, images, 3, size, size). The first view is branch A's.

    Args:
        jitter: The strengths for brightness, contrast, saturation and hue.
        blur_probabilities: For branch A and for branch B.
        blur_sigma: The range of a blur's width, in pixels.
        masks: The arguments of `Masks`, or None for no masks.
    """

    def __init__(
        self,
        jitter: Sequence[float] = (0.8, 0.8, 0.8, 0.2),
        jitter_probability: float = 0.8,
        grey_probability: float = 0.2,
        blur_probabilities: Sequence[float] = (1.0, 0.1),
        blur_sigma: Sequence[float] = (0.1, 2.0),
        masks: dict[str, Any] | None = None,
        **normalisation: Any,
    ) -> None:
        super().__init__(**normalisation)
        self.jitter, self.jitter_probability, self.grey_probability = jitter, jitter_probability, grey_probability
        self.blur_probabilities, self.blur_sigma = blur_probabilities, blur_sigma
        self.masks = None if masks is None else Masks(**masks)
        chances = [jitter_probability, grey_probability, *blur_probabilities]
        chances += [value for name, value in (masks or {}).items() if name not in ("cell", "noise_std")]
        if not all(0 <= chance <= 1 for chance in chances):
            raise UserError(f"The views' probabilities and shares must lie between 0 and 1, but are {chances}.")

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        crops = torch.stack([one.to(self.device, non_blocking=True) for one in data["inputs"]], dim=1)
        views = torch.empty_like(crops, dtype=torch.float32)
        step = max(1, _CPU_CHUNK_VALUES // crops[0, 0].numel()) if crops.is_cpu else crops.shape[1]
        with torch.autocast(self.device.type, enabled=False):
            for number, (sources, targets) in enumerate(zip(crops, views, strict=True)):
                for source, target in zip(sources.split(step), targets.split(step), strict=True):
                    target.copy_(self._view(source.float(), self.blur_probabilities[min(number, 1)]))
        return {"inputs": views}

    def _view(self, images: Tensor, blur_probability: float) -> Tensor:
        jitter(images, self.jitter, self.jitter_probability)
        if len(grey := self._pick(len(images), self.grey_probability)):
            images.index_copy_(0, grey, rgb_to_grayscale(images.index_select(0, grey), 3))
        if len(blurred := self._pick(len(images), blur_probability)):
            sigmas = images.new_empty(len(blurred)).uniform_(*self.blur_sigma)
            kernel_size = 2 * math.ceil(3 * self.blur_sigma[1]) + 1
            images.index_copy_(0, blurred, gaussian_blur(images.index_select(0, blurred), sigmas, kernel_size))
        images = self.normalise(images)
        return self.masks.apply(images) if self.masks else images

    def _pick(self, count: int, probability: float) -> Tensor:
        return torch.nonzero(torch.rand(count) < probability)[:, 0].to(self.device, non_blocking=True)
