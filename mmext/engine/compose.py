"""Edit a config in place. Config files call these on `_base_`; command-line flags call the same ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from mmext.errors import UserError
from mmext.files import BACKBONES, shipped_backbones
from mmext.registry import DATASETS

LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
_TTA_RATIOS = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75)


def use_backbone(cfg: Any, name: str) -> None:
    """Put in a backbone with its weights and its optimiser settings for the config's task.

    `name` is a shipped backbone, `timm/<model>`, or a file like those in configs/_base_/backbones.
    """
    spec = _backbone_spec(name)
    model = {**spec.model, **cfg.get("backbone_args", {})}
    if not cfg.get("fixed_optimiser"):
        settings = spec[cfg.task]
        cfg.optim_wrapper.optimizer.update(lr=settings.lr, weight_decay=settings.weight_decay)
        cfg.optim_wrapper.paramwise_cfg = settings.get("paramwise_cfg", {})
        if "drop_path_rate" in settings:
            model["drop_path_rate"] = settings.drop_path_rate
    cfg.backbone, cfg.model.backbone = spec.name, model
    if cfg.task != "pretraining":
        hint = {"hint": spec.hint} if spec.get("hint") and not spec.get("weights") else {}
        cfg.model.backbone.init_cfg = {"type": "Pretrained", "checkpoint": spec.get("weights"), **hint}


def _backbone_spec(name: str) -> ConfigDict:
    if name.startswith("timm/"):
        import timm

        spec, model = _read_spec(BACKBONES / "timm.py"), name.removeprefix("timm/")
        try:
            weights = timm.get_pretrained_cfg(model)
        except RuntimeError as error:
            raise UserError(f"--backbone {name}: {error} `timm.list_pretrained()` names the tags.") from error
        spec.update(name=name, weights=weights and (weights.hf_hub_id or weights.url))
        spec.model.model_name = model
        return spec
    path = shipped_backbones().get(name, Path(name))
    if not (path.suffix == ".py" and path.is_file()):
        raise UserError(
            f"There is no backbone called {name}. Choose timm/<model>, a .py file of your own, or one of "
            f"{', '.join(shipped_backbones())}."
        )
    spec = _read_spec(path)
    spec.name = path.stem
    return spec


def _read_spec(path: Path) -> ConfigDict:
    spec = Config.fromfile(path, lazy_import=False).get("backbone")
    if not (isinstance(spec, dict) and {"model", "segmentation", "detection"} <= spec.keys()):
        raise UserError(f"{path} must set backbone = dict(model=..., segmentation=..., detection=...).")
    return spec


def use_data(cfg: Any, train: str, val: str, test: str | None = None, **dataset: Any) -> None:
    """Put in a data set and its splits. The heads' class counts and the evaluators follow."""
    kind = DATASETS.get(dataset["type"])
    if kind is None:
        raise UserError(f"There is no data set of type {dataset['type']}.")
    classes = dataset.get("metainfo", {}).get("classes") or kind.METAINFO.get("classes")
    if not classes:
        raise UserError(f"{dataset['type']} needs metainfo=dict(classes=[...]).")
    for loader, split in zip(LOADERS, (train, val, test or val), strict=True):
        kept = {key: value for key, value in cfg[loader].dataset.items() if key in ("pipeline", "filter_cfg")}
        cfg[loader].dataset = {**dataset, "split": split, "test_mode": loader != LOADERS[0], **kept}
    for head in class_heads(cfg.model):
        head["num_classes"] = len(classes)
    masks = {"masks": True} if _has_mask_head(cfg) else {}
    if masks and kind.METRIC != "mmext.CocoMetric":
        raise UserError(f"{dataset['type']} has no instance masks. Base the config on Faster R-CNN.")
    cfg.val_evaluator, cfg.test_evaluator = ({"type": kind.METRIC, **masks} for _ in range(2))


def use_schedule(cfg: Any, steps: int, batch: int, warmup: int) -> None:
    """Set the optimiser steps, the global batch and the steps of warm-up."""
    cfg.train_cfg.update(max_iters=steps, max_epochs=None)
    cfg.default_hooks.global_batch.size = cfg.train_dataloader.batch_size = batch
    cfg.param_scheduler.warmup = warmup / steps


def class_heads(node: Any) -> Iterator[dict[str, Any]]:
    """Find the parts of a model's config that state a number of classes."""
    if isinstance(node, dict) and "num_classes" in node:
        yield node
    elif isinstance(node, dict | list | tuple):
        for child in (value for key, value in node.items() if key != "backbone") if isinstance(node, dict) else node:
            yield from class_heads(child)


def _has_mask_head(cfg: Any) -> bool:
    return bool(cfg.model.get("roi_head", {}).get("mask_head"))


def _use_pipelines(cfg: Any, train: list[Any], test: list[Any]) -> None:
    for loader, pipeline in zip(LOADERS, (train, test, test), strict=True):
        cfg[loader].dataset.pipeline = [{"type": "mmext.LoadImage"}, *pipeline]
    cfg.test_pipeline = [{"type": "mmext.LoadImage"}, *test]  # mmseg's inference helpers look here


def use_crops(cfg: Any, scale: tuple[int, int], crop: int | tuple[int, int], stride: int | None = None) -> None:
    """Set a segmentation config's sizes.

    Args:
        scale: Images are resized to fit this long and short side; in training, times 0.5 to 2.
        crop: The training crop, as a side or as (height, width).
        stride: Test by sliding the crop in such steps. Default: test on whole images.
    """
    size = (crop, crop) if isinstance(crop, int) else crop
    load_mask, pack = {"type": "mmext.LoadMask"}, {"type": "mmext.PackSegInputs"}
    train = [
        load_mask,
        {
            "type": "mmext.ResizeAndCrop",
            "scale": scale,
            "ratio_range": (0.5, 2.0),
            "crop_size": size,
            "cat_max_ratio": 0.75,
        },
        {"type": "mmext.RandomFlip", "prob": 0.5},
        {"type": "mmext.PhotoMetricDistortion"},
        pack,
    ]
    _use_pipelines(cfg, train, [_resize(scale), load_mask, pack])
    cfg.model.data_preprocessor.size = size
    sliding = {"mode": "slide", "crop_size": size, "stride": (stride, stride)}
    cfg.model.test_cfg = sliding if stride else {"mode": "whole"}
    # The ratios multiply `scale`, as in the published runs; mmseg 1.x multiplies the raw image size.
    resizes = [_resize([round(side * ratio) for side in scale]) for ratio in _TTA_RATIOS]
    flips = [{"type": "RandomFlip", "prob": chance, "direction": "horizontal"} for chance in (0.0, 1.0)]
    augment = {"type": "TestTimeAug", "transforms": [resizes, flips, [load_mask], [pack]]}
    cfg.tta_model, cfg.tta_pipeline = {"type": "mmext.SegTTAModel"}, [{"type": "mmext.LoadImage"}, augment]


def use_scales(cfg: Any, short_sides: Sequence[int], test: tuple[int, int] = (1333, 800), crop: bool = False) -> None:
    """Set a detection config's sizes.

    Args:
        short_sides: Training draws one of these; the long side is at most that of `test`.
        test: Test images are resized to fit this long and short side.
        crop: Half of the time, cut a random part of the image first, as DETR, Swin and ConvNeXt do.
    """

    def choice(sides: Sequence[int], longest: int) -> dict[str, Any]:
        return {
            "type": "RandomChoiceResize",
            "scales": [(side, longest) for side in sides],
            "keep_ratio": True,
        }

    resize = choice(short_sides, test[0])
    if crop:
        cut = {
            "type": "RandomCrop",
            "crop_type": "absolute_range",
            "crop_size": (384, 600),
            "allow_negative_crop": True,
        }
        resize = {
            "type": "RandomChoice",
            "transforms": [[resize], [choice((400, 500, 600), 1333), cut, resize]],
        }
    labels = {"type": "mmext.LoadObjects", "with_bbox": True, "with_mask": _has_mask_head(cfg)}
    train = [labels, {"type": "RandomFlip", "prob": 0.5}, resize, {"type": "mmext.PackDetInputs"}]
    _use_pipelines(cfg, train, [_resize(test), {"type": "mmext.PackDetInputs"}])


def _resize(scale: Sequence[int]) -> dict[str, Any]:
    return {"type": "Resize", "scale": tuple(scale), "keep_ratio": True}
