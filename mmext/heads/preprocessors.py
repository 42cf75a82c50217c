"""Normalise images on the device, as the backbone's weights expect them."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Literal

import torch
from mmdet.models import DetDataPreprocessor
from mmengine.model import BaseDataPreprocessor
from mmseg.models import SegDataPreProcessor
from torch import Tensor

from mmext.backbones import InputSpec
from mmext.errors import UserError
from mmext.ops import high_pass
from mmext.registry import MODELS


class BackboneInput(BaseDataPreprocessor):
    """Normalises and filters each image before a stock preprocessor pads and stacks them.

    Args:
        mean, std: Of RGB values from 0 to 255. Default: what the backbone or its weights declare.
        high_pass: "auto" filters if the weights were trained so; False never does; a dict of `sigma` and
            `kernel_size` always does.
        bgr_to_rgb: OpenMMLab's pipelines deliver BGR.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        high_pass: Literal["auto", False] | dict[str, Any] | None = "auto",
        bgr_to_rgb: bool = True,
        **padding: Any,
    ) -> None:
        super().__init__(**padding)
        self.reverse_channels, self._non_blocking = bgr_to_rgb, torch.cuda.is_available()
        self.stated: dict[str, Any] = {k: tuple(v) for k, v in {"mean": mean, "std": std}.items() if v}
        if not (high_pass in ("auto", False, None) or isinstance(high_pass, dict)):
            raise UserError(f"high_pass is {high_pass!r}. Give 'auto', False, or a dict of sigma and kernel_size.")
        if high_pass != "auto":
            self.stated["high_pass"] = dict(high_pass) if high_pass else None
        self.adopt(InputSpec())
        self.register_state_dict_post_hook(_record_spec)

    def adopt(self, spec: InputSpec) -> None:
        """Follow a backbone, except where the config says otherwise."""
        self.restore(replace(spec, **self.stated))

    def restore(self, spec: InputSpec) -> None:
        """Follow a trained model, whatever the config says."""
        self.spec = spec
        for name in ("mean", "std"):
            values = torch.tensor(getattr(spec, name), dtype=torch.float32, device=self.device)
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        """Take (..., 3, H, W) RGB values of 0 to 255."""
        images = (images - self.mean) / self.std
        return high_pass(images, **self.spec.high_pass) if self.spec.high_pass else images

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        data = self.cast_data(data)
        images = [self.normalise(x.flip(0) if self.reverse_channels else x) for x in data["inputs"]]
        return super().forward({**data, "inputs": images}, training)

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: dict[str, Any], *rest: Any) -> None:
        if "input" in metadata:
            self.restore(InputSpec(**metadata["input"]))
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def _record_spec(module: Any, _state: Any, _prefix: str, metadata: dict[str, Any]) -> None:
    """A state dict's metadata adds no key, yet reaches every loader: mmseg's and mmdet's helpers too."""
    metadata["input"] = asdict(module.spec)


@MODELS.register_module()
class SegPreprocessor(BackboneInput, SegDataPreProcessor):
    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if training and self.device.type == "cuda":  # the loader pins only the tensors that it can see
            for sample in data["data_samples"]:
                if sample.gt_sem_seg.data.is_cpu:
                    sample.gt_sem_seg.data = sample.gt_sem_seg.data.pin_memory()
        return super().forward(data, training)


@MODELS.register_module()
class DetPreprocessor(BackboneInput, DetDataPreprocessor):
    pass
