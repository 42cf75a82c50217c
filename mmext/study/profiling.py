"""`mmext profile`: what a model costs on one image, for its backbone and for its head."""

import itertools
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.device import get_device
from mmseg.structures import SegDataSample
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn
from torch.utils._pytree import tree_leaves

from mmext.compat.kineto import silence_profiler
from mmext.engine.arithmetic import multiply_accumulates
from mmext.engine.config import configure_testing, read_config
from mmext.engine.flags import Flags
from mmext.engine.inference import in_inference_form
from mmext.engine.machine import environment, most_allocated, settled_clock
from mmext.study.loading import untrained_model


@torch.no_grad()
def profile(flags: Flags, size: Sequence[int] | None = None, runs: int | None = None) -> dict[str, Any]:
    """Count, and unless `runs` is 0 measure. Each cost is a mapping of "backbone", "head" and "total"."""
    cfg = read_config(flags.config)
    configure_testing(cfg, flags)
    model = untrained_model(cfg)
    counts = multiply_accumulates(cfg, size)
    backbone, total = (sum(p.numel() for p in part.parameters()) for part in (model.backbone, model))
    report = {"backbone": cfg.backbone, "head": cfg.head, "parameters": _costs(backbone, total - backbone, total)}
    report["multiply_accumulates"] = {part: counts.pop(part) for part in report["parameters"]}
    if runs is None:
        runs = 30 if torch.cuda.is_available() else 3
    return report | counts | (_measured(cfg, model, counts["input_size"], runs) if runs else {})


def _costs(backbone: float, head: float, total: float) -> dict[str, float]:
    return {"backbone": backbone, "head": head, "total": total}


class _Replay(nn.Module):
    """Stands in for the backbone, so that the head can run alone."""

    def __init__(self, maps: Sequence[Tensor]) -> None:
        super().__init__()
        self.maps = maps

    def forward(self, _images: Tensor) -> Sequence[Tensor]:
        return self.maps


def _measured(cfg: Config, model: Any, size: Sequence[int], runs: int) -> dict[str, Any]:
    model.to(get_device())
    # With default statistics, maps grow block by block until every proposal is the whole image.
    update_bn([torch.randn(2, 3, 128, 128)], model.backbone, get_device())
    backbone, precision = in_inference_form(model).backbone, cfg.test_cfg.get("precision", "float32")
    images, samples = _noise_image(cfg, model, size)
    if cfg.task == "segmentation":
        model.test_cfg.mode = "whole"  # as the multiply-accumulates are counted

    def run_head() -> Any:
        return model(images, [sample.new() for sample in samples], mode="predict")

    with torch.autocast(get_device(), getattr(torch, precision), enabled=precision != "float32"):
        maps, backbone_peak = _weighed(lambda: backbone(images))
        backbone_seconds = _median_seconds(lambda: backbone(images), runs)
        model.backbone = _Replay(maps)
        found = {"detections": _fill_detections(model, run_head)} if cfg.task == "detection" else {}
        head_peak = _weighed(run_head)[1] + _bytes(maps)
        head_seconds = _median_seconds(run_head, runs)
    backbone_weights, head_weights = (_bytes(part.state_dict().values()) for part in (backbone, model))
    return {
        "latency_seconds": _costs(backbone_seconds, head_seconds, backbone_seconds + head_seconds),
        "peak_memory_bytes": _costs(
            backbone_weights + backbone_peak,
            head_weights + head_peak,
            backbone_weights + head_weights + max(backbone_peak, head_peak),
        ),
        **found,
        "runs": runs,
        "precision": precision,
        "environment": environment(),
    }


def _noise_image(cfg: Config, model: Any, size: Sequence[int]) -> tuple[Tensor, list[Any]]:
    shape = (size[1], size[0])
    kind = SegDataSample if cfg.task == "segmentation" else DetDataSample
    sample = kind(metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)})
    pixels = torch.randint(256, (3, *shape), dtype=torch.uint8)
    batch = model.data_preprocessor({"inputs": [pixels], "data_samples": [sample]}, False)
    return batch["inputs"], batch["data_samples"]


def _fill_detections(model: Any, run_head: Callable[[], Any]) -> int:
    """Set the score threshold so that the untrained model finds as many objects as it may keep."""
    settings = (model.roi_head if hasattr(model, "roi_head") else model.bbox_head).test_cfg
    settings["score_thr"] = 0.0
    scores = run_head()[0].pred_instances.scores
    if len(scores):
        settings["score_thr"] = float(scores.min().nextafter(scores.new_zeros(())))
    return len(scores)


def _bytes(tensors: Iterable[Any]) -> int:
    return sum(tensor.nbytes for tensor in tree_leaves(list(tensors)) if isinstance(tensor, Tensor))


def _weighed(work: Callable[[], Any]) -> tuple[Any, int]:
    """Return the result of `work` and the most bytes of tensors that it held at once. This also warms it up."""
    if torch.cuda.is_available():
        work()  # the first call's search for kernels takes memory that no later one does
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return work(), torch.cuda.max_memory_allocated() - before
    silence_profiler()
    with torch.autograd.profiler.profile(profile_memory=True) as profiler:
        result = work()
    return result, most_allocated(profiler)


def _median_seconds(work: Callable[[], Any], runs: int) -> float:
    marks = [settled_clock()]
    for _ in range(runs):
        work()
        marks.append(settled_clock())
    return statistics.median(end - start for start, end in itertools.pairwise(marks))
