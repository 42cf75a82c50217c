"""Build a model around whatever its backbone declares."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.dist import get_world_size
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from timm.layers import convert_sync_batchnorm

from mmext.backbones import Backbone
from mmext.backbones.layers import adopt_layers
from mmext.errors import UserError
from mmext.heads.preprocessors import BackboneInput


class FitsBackbone(BaseModule):
    """Mixin: takes widths and input normalisation from the backbone, and shares batch norms among GPUs."""

    backbone: Any
    data_preprocessor: Any

    def __init__(self, backbone: dict[str, Any], **parts: Any) -> None:
        built, parts = MODELS.build(backbone), copy.deepcopy(parts)
        if isinstance(built, Backbone):
            if parts.get("neck"):
                set_widths(parts["neck"], list(built.widths), "neck")
            else:
                self.fit_heads(built, parts)
        super().__init__(backbone={"type": lambda: built}, **parts)
        self._adopt_input_spec()
        adopt_layers(self)
        if get_world_size() > 1 and torch.cuda.is_available():
            convert_sync_batchnorm(self)  # timm's version keeps the activations fused into its norms

    def fit_heads(self, backbone: Backbone, parts: dict[str, Any]) -> None:
        """Complete the configs in `parts` of the heads that read the backbone directly."""

    def init_weights(self) -> None:
        super().init_weights()
        self._adopt_input_spec()  # the weights may have brought their own

    def _adopt_input_spec(self) -> None:
        if isinstance(self.backbone, Backbone) and isinstance(self.data_preprocessor, BackboneInput):
            self.data_preprocessor.adopt(self.backbone.input_spec)


def set_widths(part: dict[str, Any], widths: int | Sequence[int], name: str) -> None:
    stated = part.setdefault("in_channels", widths)
    if (list(stated) if isinstance(stated, tuple) else stated) != widths:
        raise UserError(
            f"model.{name}.in_channels is {stated}, but the backbone gives {widths}. "
            "Leave it out and it follows the backbone."
        )
