"""mmseg's encoder-decoder around any backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.structures import PixelData
from mmseg import models as stock
from torch import Tensor

from mmext.backbones import Backbone
from mmext.errors import UserError
from mmext.heads.fitting import FitsBackbone, set_widths
from mmext.heads.segmentation import StripwiseLoss, finite
from mmext.ops import resized_argmax
from mmext.ops.interpolation import resized_rows, stitching_matrix
from mmext.registry import MODELS

_WINDOWS_AT_ONCE = 4  # which take less memory than a training step on two


@MODELS.register_module()
class Segmentor(FitsBackbone, stock.EncoderDecoder):
    keeps_logits = True  # whether predictions hold `seg_logits`, which take 600 bytes a pixel on ADE20K

    def __init__(self, test_cfg: dict[str, Any] | None = None, **parts: Any) -> None:
        _require_covering_windows(test_cfg or {})  # now, since the first test may come after days of training
        super().__init__(test_cfg=test_cfg, **parts)

    def fit_heads(self, backbone: Backbone, parts: dict[str, Any]) -> None:
        for name in ("decode_head", "auxiliary_head"):
            heads = parts.get(name) or []
            for head in heads if isinstance(heads, list) else [heads]:
                index = head.get("in_index", -1)
                widths = backbone.widths[index] if isinstance(index, int) else [backbone.widths[i] for i in index]
                set_widths(head, widths, name)

    def predict(self, inputs: Tensor, data_samples: list[Any] | None = None) -> list[Any]:
        """Make the two resizes, the mean over windows, the unpadding and the unflipping one matrix an axis."""
        head = self.decode_head
        if not (data_samples and isinstance(head, StripwiseLoss) and head.out_channels > 1):
            return super().predict(inputs, data_samples)
        windows = [self._windows(inputs.shape[2 + axis], axis) for axis in range(2)]
        mosaics = finite(self._logits_side_by_side(inputs, *windows))
        stitches = [
            stitching_matrix(mosaics.shape[2 + axis], windows[axis], self.align_corners, mosaics) for axis in range(2)
        ]
        for sample, mosaic in zip(data_samples, mosaics, strict=True):
            left, right, top, bottom = sample.get("img_padding_size", sample.get("padding_size", [0] * 4))
            matrices = []
            for axis, (before, after, direction) in enumerate([(top, bottom, "vertical"), (left, right, "horizontal")]):
                matrix = stitches[axis][before : len(stitches[axis]) - after]
                if sample.get("flip") and sample.flip_direction == direction:
                    matrix = matrix.flip(0)
                matrices.append(resized_rows(matrix, sample.ori_shape[axis], self.align_corners))
            labels, resized = resized_argmax(mosaic, matrices[0], matrices[1], self.keeps_logits)
            sample.pred_sem_seg = PixelData(data=labels[None])
            if resized is not None:
                sample.seg_logits = PixelData(data=resized)
        return data_samples

    def _windows(self, side: int, axis: int) -> list[slice]:
        """The last window ends with the image, however far that moves it back."""
        if (self.test_cfg or {}).get("mode") != "slide":
            return [slice(0, side)]
        size = min(side, self.test_cfg["crop_size"][axis])
        starts = [*range(0, side - size, self.test_cfg["stride"][axis]), side - size]
        return [slice(start, start + size) for start in starts]

    def _logits_side_by_side(self, inputs: Tensor, rows: Sequence[slice], columns: Sequence[slice]) -> Tensor:
        crops = torch.cat([inputs[:, :, row, column] for row in rows for column in columns])
        batches = crops.split(max(len(inputs), _WINDOWS_AT_ONCE))
        logits = torch.cat([self.decode_head(self.extract_feat(batch)) for batch in batches])
        grid = logits.unflatten(0, (len(rows), len(columns), len(inputs)))
        return grid.permute(2, 3, 0, 4, 1, 5).flatten(4).flatten(2, 3)


def _require_covering_windows(test_cfg: dict[str, Any]) -> None:
    mode, sizes, strides = test_cfg.get("mode", "whole"), test_cfg.get("crop_size"), test_cfg.get("stride")
    if mode not in ("whole", "slide"):
        raise UserError(f"model.test_cfg.mode is {mode!r}. Choose 'whole' or 'slide'.")
    match sizes, strides:
        case [int(height), int(width)], [int(down), int(across)] if 0 < down <= height and 0 < across <= width:
            return
    if mode == "slide":
        raise UserError(
            f"model.test_cfg has crop_size={sizes} and stride={strides}. Sliding needs each as (height, width), "
            "with a stride no longer than the crop."
        )


@MODELS.register_module()
class SegTTAModel(stock.SegTTAModel):
    """Adds up the views as they come. mmseg holds all their logits: 22 GiB for a 2048x1600 image of ADE20K."""

    def test_step(self, data: dict[str, Any]) -> list[Any]:
        if self.module.out_channels == 1:
            return super().test_step(data)
        views = (self.module.test_step(dict(zip(data, view, strict=True))) for view in zip(*data.values(), strict=True))
        samples = next(views)
        totals = list(map(_taken_probabilities, samples))
        for view in views:
            for total, sample in zip(totals, view, strict=True):
                total += _taken_probabilities(sample)
        for total, sample in zip(totals, samples, strict=True):
            sample.pred_sem_seg = PixelData(data=total.max(0, keepdim=True).indices)
            sample.seg_logits = PixelData(data=total.log_())
        return samples


def _taken_probabilities(sample: Any) -> Tensor:
    logits = sample.seg_logits.data
    del sample.seg_logits
    return logits.softmax(0)
