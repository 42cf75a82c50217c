"""mmseg's UperNet heads, with less arithmetic and memory."""

from collections.abc import Sequence
from typing import Any

import torch
from mmseg import models as stock
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.layers import Conv3x3
from mmext.compat.precision import widened
from mmext.errors import Stop
from mmext.ops import conv3x3_of_upsampled, upsampled_cross_entropy
from mmext.registry import MODELS


class StripwiseLoss(BaseDecodeHead):
    """Mixin: plain cross-entropy never builds full-size logits. Any other loss takes the stock path."""

    def loss_by_feat(self, seg_logits: Tensor, batch_data_samples: list[Any]) -> dict[str, Tensor]:
        loss = self.loss_decode
        plain = (
            type(loss) is stock.CrossEntropyLoss
            and not (loss.use_sigmoid or loss.use_mask or loss.class_weight or self.sampler)
            and loss.reduction == "mean"
        )
        if not plain:
            return super().loss_by_feat(widened(seg_logits), batch_data_samples)
        labels = self._stack_batch_gt(batch_data_samples).squeeze(1)
        total, correct = upsampled_cross_entropy(seg_logits, labels, self.ignore_index, self.align_corners)
        labelled = (labels != self.ignore_index).sum().clamp(min=1)
        mean = total / (labelled if loss.avg_non_ignore else labels.numel())
        return {loss.loss_name: loss.loss_weight * mean, "acc_seg": 100 * correct / labelled}

    def predict_by_feat(self, seg_logits: Tensor, batch_img_metas: list[dict[str, Any]]) -> Tensor:
        return super().predict_by_feat(widened(finite(seg_logits)), batch_img_metas)


def finite(logits: Tensor) -> Tensor:
    """The top class of NaN would pass for a prediction, and be scored."""
    if not logits.isfinite().all():
        raise Stop("The model's output is not finite, so it has no score. Try without --amp, or an earlier checkpoint.")
    return logits


@MODELS.register_module()
class FCNHead(StripwiseLoss, stock.FCNHead):
    pass


@MODELS.register_module()
class UPerHead(StripwiseLoss, stock.UPerHead):
    """Fuses the pyramid's levels at their own resolutions, with no concatenated map."""

    def _forward_feature(self, inputs: Sequence[Tensor]) -> Tensor:
        fusion = self.fpn_bottleneck
        if type(fusion.conv) not in (nn.Conv2d, Conv3x3):
            return super()._forward_feature(inputs)
        maps = self._transform_inputs(inputs)
        above = self.psp_forward(maps).contiguous(memory_format=torch.channels_last)
        levels = [above]
        for x, lateral, smooth in reversed(list(zip(maps, self.lateral_convs, self.fpn_convs, strict=False))):
            resized = F.interpolate(above, x.shape[2:], mode="bilinear", align_corners=self.align_corners)
            above = resized.add_(lateral(x))
            levels.insert(0, smooth(above))
        fused = conv3x3_of_upsampled(levels, fusion.conv.weight, fusion.conv.bias, self.align_corners)
        if fusion.with_norm:
            fused = fusion.norm(fused)
        return fusion.activate(fused) if fusion.with_activation else fused
