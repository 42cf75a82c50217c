"""mmdet's detectors around any backbone, with boxes and losses in float32 under autocast."""

from typing import Any

from mmdet import models as stock
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mmext.backbones import MSCN, Backbone
from mmext.errors import UserError
from mmext.heads.fitting import FitsBackbone, set_widths
from mmext.registry import MODELS


def _in_float32(outputs: Any) -> Any:
    return tree_map_only(Tensor, Tensor.float, outputs)


def _emit_float32(_head: nn.Module, _inputs: Any, outputs: Any) -> Any:
    return _in_float32(outputs)


class Float32Boxes(FitsBackbone):
    """Mixin: mmdet gives boxes the dtype of the maps and predictions; in bfloat16, 1001 is 1000."""

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        for module in self.modules():
            if isinstance(module, BaseDenseHead | stock.BBoxHead | stock.FCNMaskHead):
                module.register_forward_hook(_emit_float32)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return _in_float32(super().extract_feat(batch_inputs))


@MODELS.register_module()
class SingleStageDetector(Float32Boxes, stock.SingleStageDetector):
    """FCOS and its kin."""


@MODELS.register_module()
class TwoStageDetector(Float32Boxes, stock.TwoStageDetector):
    """Faster, Mask and Cascade R-CNN, on a feature pyramid or, with no neck, in the C4 form."""

    def fit_heads(self, backbone: Backbone, parts: dict[str, Any]) -> None:
        roi_head = parts["roi_head"]
        if not (isinstance(backbone, MSCN) and backbone.c4 and "shared_head" in roi_head):
            raise UserError("A detector with no neck needs a ResNet with c4=True: mscn_r50 or resnet50.")
        width, region_width, depth = backbone.last_stage
        set_widths(parts["rpn_head"], width, "rpn_head")
        parts["rpn_head"].setdefault("feat_channels", width)
        roi_head["bbox_roi_extractor"].setdefault("out_channels", width)
        roi_head["shared_head"].update(source=width, target=region_width, depth=depth, init_cfg=backbone.init_cfg)
        for name in ("bbox_head", "mask_head"):
            if roi_head.get(name):
                set_widths(roi_head[name], region_width, f"roi_head.{name}")
