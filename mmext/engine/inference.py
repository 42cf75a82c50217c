"""The form in which a model predicts."""

from typing import Any

from mmengine.registry import MODELS

from mmext.backbones import Backbone


def in_inference_form(model: Any, tta_model: dict[str, Any] | None = None, keeps_logits: bool = False) -> Any:
    """Replace `model`'s backbone by its fastest equal. Return `model`, inside `tta_model` if there is one."""
    if isinstance(model.backbone, Backbone):
        model.backbone = model.backbone.for_inference()
    model.keeps_logits = keeps_logits or bool(tta_model)
    return MODELS.build({**tta_model, "module": model}) if tta_model else model
