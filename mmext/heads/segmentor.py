"""mmseg's encoder-decoder around any backbone."""

from typing import Any

from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder
from torch import Tensor

from mmext.backbones import Backbone
from mmext.heads.fitting import FitsBackbone, set_widths
from mmext.heads.segmentation import StripwiseLoss, finite
from mmext.ops import resized_argmax
from mmext.ops.interpolation import interpolation_matrix, resized_rows
from mmext.registry import MODELS


@MODELS.register_module()
class Segmentor(FitsBackbone, EncoderDecoder):
    keeps_logits = True  # whether predictions hold `seg_logits`, which take 600 bytes a pixel on ADE20K

    def fit_heads(self, backbone: Backbone, parts: dict[str, Any]) -> None:
        for name in ("decode_head", "auxiliary_head"):
            heads = parts.get(name) or []
            for head in heads if isinstance(heads, list) else [heads]:
                index = head.get("in_index", -1)
                widths = backbone.widths[index] if isinstance(index, int) else [backbone.widths[i] for i in index]
                set_widths(head, widths, name)

    def predict(self, inputs: Tensor, data_samples: list[Any] | None = None) -> list[Any]:
        """On whole images, make the two resizes, the unpadding and the unflipping one matrix an axis."""
        head, whole = self.decode_head, self.test_cfg.get("mode", "whole") == "whole"
        if not (whole and data_samples and isinstance(head, StripwiseLoss) and head.out_channels > 1):
            return super().predict(inputs, data_samples)
        padded = data_samples[0].get("pad_shape", data_samples[0].img_shape)
        for sample, logits in zip(data_samples, finite(head(self.extract_feat(inputs))), strict=True):
            left, right, top, bottom = sample.get("img_padding_size", sample.get("padding_size", [0] * 4))
            matrices = []
            for axis, (before, after, direction) in enumerate([(top, bottom, "vertical"), (left, right, "horizontal")]):
                size, final = padded[axis], sample.ori_shape[axis]
                matrix = interpolation_matrix(logits.shape[1 + axis], size, self.align_corners, logits)
                matrix = matrix[before : size - after]
                if sample.get("flip") and sample.flip_direction == direction:
                    matrix = matrix.flip(0)
                matrices.append(resized_rows(matrix, final, self.align_corners))
            labels, resized = resized_argmax(logits, matrices[0], matrices[1], self.keeps_logits)
            sample.pred_sem_seg = PixelData(data=labels[None])
            if resized is not None:
                sample.seg_logits = PixelData(data=resized)
        return data_samples
