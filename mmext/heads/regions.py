"""mmdet's proposal head, region pooling and mask head, with less arithmetic and memory."""

from collections.abc import Sequence
from typing import Any

import torch
from mmcv.ops import RoIAlign, roi_align
from mmdet import models as stock
from mmdet.models.task_modules import RandomSampler
from mmdet.models.utils import images_to_levels, unpack_gt_instances
from mmdet.structures.mask import BitmapMasks
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.ops import paste_masks, pyramid_roi_align
from mmext.registry import MODELS


@MODELS.register_module()
class RPNHead(stock.RPNHead):
    """The loss samples 256 anchors of some 250,000, so only their 3x3 patches get a backward pass."""

    def loss_and_predict(
        self, x: Sequence[Tensor], batch_data_samples: list[Any], proposal_cfg: Any = None
    ) -> tuple[dict[str, Any], list[Any]]:
        if self.num_convs > 1 or self.prior_generator.use_box_type or not isinstance(self.sampler, RandomSampler):
            return super().loss_and_predict(x, batch_data_samples, proposal_cfg)
        objects, ignored, metas = unpack_gt_instances(batch_data_samples)
        anchors, valid = self.get_anchors([level.shape[2:] for level in x], metas, device=x[0].device)
        *targets, count = self.get_targets(anchors, valid, objects, metas, batch_gt_instances_ignore=ignored)
        anchors = images_to_levels([torch.cat(image) for image in anchors], [len(level) for level in anchors[0]])
        losses = []
        for level, level_anchors, labels, weights, *boxes in zip(x, anchors, *targets, strict=True):
            sampled = weights.nonzero(as_tuple=True)
            wanted = (values[sampled] for values in (level_anchors, labels, weights, *boxes))
            losses.append(self.loss_by_feat_single(*self._outputs_at(level, *sampled), *wanted, avg_factor=count))
        with torch.no_grad():
            proposals = self.predict_by_feat(*self(x), batch_img_metas=metas, cfg=proposal_cfg)
        return dict(
            zip(("loss_rpn_cls", "loss_rpn_bbox"), map(list, zip(*losses, strict=True)), strict=True)
        ), proposals

    def _outputs_at(self, level: Tensor, images: Tensor, anchors: Tensor) -> list[Tensor]:
        """Return the scores and box deltas of single anchors, each as a map of one pixel."""
        height, width = level.shape[2:]
        pixels, kinds = anchors[:, None, None] // self.num_base_priors, anchors % self.num_base_priors
        around = torch.arange(-1, 2, device=level.device)
        rows, columns = pixels // width + around[:, None], pixels % width + around
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        patches = level.permute(0, 2, 3, 1)[images[:, None, None], rows % height, columns % width] * inside[..., None]
        hidden = _at_one_pixel(self.rpn_conv, patches.permute(0, 3, 1, 2).flatten(1)).relu()
        each = torch.arange(len(anchors), device=level.device)
        outputs = (_at_one_pixel(conv, hidden).float() for conv in (self.rpn_cls, self.rpn_reg))
        return [output.unflatten(1, (self.num_base_priors, -1))[each, kinds, :, None, None] for output in outputs]


def _at_one_pixel(conv: nn.Conv2d, patches: Tensor) -> Tensor:
    return F.linear(patches, conv.weight.flatten(1), conv.bias)


@MODELS.register_module()
class SingleRoIExtractor(stock.SingleRoIExtractor):
    """torchvision's RoIAlign is slow on a CPU and not repeatable on a GPU; ours stands in there."""

    def forward(self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None) -> Tensor:
        layer = self.roi_layers[0]
        usual = type(layer) is RoIAlign and layer.aligned and layer.pool_mode == "avg" and not layer.sampling_ratio
        wanted = rois.is_cpu or torch.are_deterministic_algorithms_enabled()
        if not (usual and wanted and len(rois)) or roi_scale_factor is not None:
            return super().forward(feats, rois, roi_scale_factor)
        levels = self.map_roi_levels(rois.nan_to_num(0, 0, 0), len(feats)).clamp(0, len(feats) - 1)
        scales = [layer.spatial_scale for layer in self.roi_layers]
        return pyramid_roi_align(feats, scales, rois, levels, layer.output_size)


@MODELS.register_module()
class FCNMaskHead(stock.FCNMaskHead):
    """Makes its targets without copying an object's mask for each region, and pastes masks by two thin products."""

    def get_targets(self, sampling_results: list[Any], batch_gt_instances: list[Any], rcnn_train_cfg: Any) -> Tensor:
        bitmaps = all(isinstance(objects.masks, BitmapMasks) for objects in batch_gt_instances)
        if not bitmaps or rcnn_train_cfg.get("soft_mask_target"):
            return super().get_targets(sampling_results, batch_gt_instances, rcnn_train_cfg)
        size, targets = nn.modules.utils._pair(rcnn_train_cfg.mask_size), []
        for sampled, objects in zip(sampling_results, batch_gt_instances, strict=True):
            boxes, masks = sampled.pos_priors.float(), objects.masks
            boxes = boxes.clamp(min=0).minimum(boxes.new_tensor([masks.width, masks.height] * 2))
            rois = torch.cat([sampled.pos_assigned_gt_inds[:, None], boxes], dim=1)
            planes = torch.from_numpy(masks.masks).to(boxes.device).float()[:, None]
            targets.append(roi_align(planes, rois, size, 1.0, 0, "avg", True) if len(rois) else rois.view(0, 1, *size))
        return (torch.cat(targets)[:, 0] >= 0.5).float()

    def _predict_by_feat_single(
        self,
        mask_preds: Tensor,
        bboxes: Tensor,
        labels: Tensor,
        img_meta: dict[str, Any],
        rcnn_test_cfg: Any,
        rescale: bool = False,
        activate_map: bool = False,
    ) -> Tensor:
        threshold = rcnn_test_cfg.mask_thr_binary
        if not rescale or threshold < 0:
            stated = mask_preds, bboxes, labels, img_meta, rcnn_test_cfg, rescale, activate_map
            return super()._predict_by_feat_single(*stated)
        bboxes /= bboxes.new_tensor(img_meta["scale_factor"]).repeat(2)  # in place: the caller reports these boxes
        masks = torch.as_tensor(mask_preds, device=bboxes.device)
        masks = masks[:, 0] if self.class_agnostic else masks[torch.arange(len(masks), device=labels.device), labels]
        height, width = img_meta["ori_shape"][:2]
        return paste_masks(masks if activate_map else masks.sigmoid(), bboxes, height, width, threshold)
