"""Count the multiply-accumulates of a model's convolutions, linear layers and attention on one image."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import CascadeRoIHead, SingleStageDetector, StandardRoIHead
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from mmseg.models import EncoderDecoder
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from mmext.engine.config import datasets_of
from mmext.engine.definition import strip_fast_paths

# The papers quote their counts at these sizes for these test scales: COCO's and Cityscapes'.
_QUOTED_AT = {(1333, 800): (1280, 800), (2049, 1025): (2048, 1024)}
_USUAL_SCALE = {"segmentation": (2048, 512), "detection": (1333, 800)}
# torch's counter would pass over the attention that CPUs run, and our operator where a user's backbone calls it.
_MORE_FORMULAS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v),
    torch.ops.mmext.depthwise_conv2d: lambda x, weight, *_, **__: 2 * x.numel() * weight[2:].numel(),
}


def quoted_size(cfg: Config) -> list[int]:
    """Return the width and height at which papers count: the test scale, enlarged to hold a training crop."""
    pipelines = [data.get("pipeline", []) for data in datasets_of(cfg) if data.get("test_mode")]
    scales = (
        step["scale"] for steps in (*pipelines, cfg.get("test_pipeline", [])) for step in steps if "scale" in step
    )
    scale: Any = next(scales, None) or _USUAL_SCALE[cfg.task]
    long, short = sorted((scale, scale) if isinstance(scale, int) else scale, reverse=True)
    long, short = _QUOTED_AT.get((long, short), (long, short))
    height = max(short, min(cfg.model.get("data_preprocessor", {}).get("size") or [0]))
    return [long * height // short, height]


def multiply_accumulates(cfg: Config, size: Sequence[int] | None = None) -> dict[str, Any]:
    """Count the model as defined, on one image of `size` (width, height). Default: `quoted_size`.

    "head" is all that follows the backbone at test time. It and "total" are None for a kind of head whose
    work is unknown here. A two-stage detector's result also states its "proposals" and "masks".
    """
    size = list(size or quoted_size(cfg))
    with torch.random.fork_rng(devices=[]), torch.no_grad(), DefaultScope.overwrite_default_scope(cfg.default_scope):
        try:
            counts = _count(cfg, size, "meta")
        except (RuntimeError, TypeError):  # a user's backbone may read its tensors' values
            counts = _count(cfg, size, "cpu")
    return {"input_size": size, **counts}


def _count(cfg: Config, size: list[int], device: str) -> dict[str, Any]:
    with torch.device(device):
        model = MODELS.build(cfg.model).to(device).eval()
        strip_fast_paths(model)
        with FlopCounterMode(display=False, custom_mapping=_MORE_FORMULAS) as counter:
            maps = model.backbone(torch.zeros(1, 3, size[1], size[0]))
            backbone = counter.get_total_flops() // 2
            if (regions := _run_heads(model, maps)) is None:
                return {"backbone": backbone, "head": None, "total": None}
            total = counter.get_total_flops() // 2
    return {"backbone": backbone, "head": total - backbone, "total": total, **regions}


def _run_heads(model: Any, maps: Sequence[Tensor]) -> dict[str, int] | None:
    maps = model.neck(maps) if model.with_neck else maps
    if type(model) is EncoderDecoder:
        model.decode_head(maps)
        return {}
    if isinstance(model, SingleStageDetector):
        model.bbox_head(maps)
        return {}
    if type(getattr(model, "roi_head", None)) not in (StandardRoIHead, CascadeRoIHead):
        return None
    model.rpn_head(maps)
    roi_head, proposals = model.roi_head, model.test_cfg.rpn.max_per_img
    _run_on_regions(roi_head, roi_head.bbox_roi_extractor, roi_head.bbox_head, proposals)
    masks = min(model.test_cfg.rcnn.max_per_img, proposals) if roi_head.with_mask else 0
    if masks:
        _run_on_regions(roi_head, roi_head.mask_roi_extractor, roi_head.mask_head, masks)
    return {"proposals": proposals, "masks": masks}


def _run_on_regions(roi_head: Any, extractors: Any, heads: Any, count: int) -> None:
    """Which regions are proposed depends on the image, so each stage gets blank ones, as many as it may."""
    stages = zip(extractors, heads, strict=True) if isinstance(heads, nn.ModuleList) else [(extractors, heads)]
    for extractor, head in stages:
        regions = torch.zeros(count, extractor.out_channels, *extractor.roi_layers[0].output_size)
        head(roi_head.shared_head(regions) if roi_head.with_shared_head else regions)
