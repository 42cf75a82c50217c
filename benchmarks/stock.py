"""Run a shipped config's model on the stock stack: python -m benchmarks.stock train|test CONFIG ....

mmseg's and mmdet's own models, heads, transforms, data sets and loops run under mmengine's Runner. RepLKNet and CvT,
which they lack, are our definitions on torch's own layers, and ConvNeXt is timm's.
"""

import argparse
from contextlib import ExitStack
from unittest import mock

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import MODELS
from mmengine.runner import Runner
from torch import nn
from torch.nn import functional as F

from mmext.backbones import InputSpec, cvt, replknet
from mmext.compat.noise import silence_dependencies
from mmext.engine.compilation import compile_dense_parts
from mmext.engine.config import read_config
from mmext.engine.loops import suited_to_machine
from mmext.engine.optimisation import BFloat16OptimWrapper

PLAIN_BACKBONES = {
    "mmext.ConvNeXt": dict(_delete_=True, type="mmext.TimmModel", model_name="convnext_tiny", drop_path_rate=0.4),
    "mmext.MSCN": dict(_delete_=True, type="mmdet.ResNet", depth=50, norm_eval=False),
}
# Every other type of ours has the name of the stock class that it replaces.
STOCK_TYPES = {
    "mmext.Segmentor": "EncoderDecoder",
    "mmext.TwoStageDetector": "MaskRCNN",
    "mmext.SegPreprocessor": "SegDataPreProcessor",
    "mmext.DetPreprocessor": "DetDataPreprocessor",
    "mmext.LoadImage": "LoadImageFromFile",
    "mmext.LoadMask": "LoadAnnotations",
    "mmext.LoadObjects": "LoadAnnotations",
}
CITYSCAPES = dict(img_path="leftImg8bit/train", seg_map_path="gtFine/train")
STOCK_DATA = {
    "mmext.ADE20K": dict(
        type="ADE20KDataset", data_prefix=dict(img_path="images/training", seg_map_path="annotations/training")
    ),
    "mmext.Cityscapes": dict(type="CityscapesDataset", data_prefix=CITYSCAPES),
    "mmext.Coco": dict(
        type="CocoDataset", ann_file="annotations/instances_train2017.json", data_prefix=dict(img="train2017")
    ),
}


def with_stock_types(node):
    """Return a copy of part of a config in which the stock classes replace ours."""
    if isinstance(node, list | tuple):
        return type(node)(map(with_stock_types, node))
    if not isinstance(node, dict):
        return node
    copy = {key: value if key == "backbone" else with_stock_types(value) for key, value in node.items()}
    if "type" in copy:
        copy["type"] = STOCK_TYPES.get(copy["type"], copy["type"].removeprefix("mmext."))
    return copy


def stock_pipeline(ours: list) -> list:
    steps = []
    for step in with_stock_types(ours):
        if step["type"] == "ResizeAndCrop":
            resize = dict(scale=step.pop("scale"), ratio_range=step.pop("ratio_range"), keep_ratio=True)
            steps.append(dict(resize, type="RandomResize"))
            step["type"] = "RandomCrop"
        steps.append(step)
    return steps


def stock_dataset(ours: dict, data: str) -> dict:
    """The training split stands in for any, so that one generated folder serves both verbs."""
    return dict(STOCK_DATA[ours["type"]], data_root=data, pipeline=stock_pipeline(ours["pipeline"]))


def stock_model(ours: Config) -> dict:
    ours.model.backbone.init_cfg = None
    with torch.device("meta"):
        widths = list(MODELS.build(ours.model.backbone).widths)
    ours.merge_from_dict({"model.backbone": PLAIN_BACKBONES.get(ours.model.backbone.type, {})})
    model, spec = with_stock_types(ours.model), InputSpec()
    model["data_preprocessor"].update(mean=spec.mean, std=spec.std, bgr_to_rgb=True)
    if "neck" in model:
        model["neck"]["in_channels"] = widths
    else:
        model["decode_head"]["in_channels"], model["auxiliary_head"]["in_channels"] = widths, widths[2]
    return model


def stock_config(ours: Config, args: argparse.Namespace) -> Config:
    cfg = {key: ours[key] for key in ("default_scope", "visualizer", "randomness", "custom_hooks", "log_processor")}
    cfg |= dict(model=stock_model(ours), work_dir=args.work_dir, default_hooks=dict(checkpoint=None))
    cfg["env_cfg"] = ours.get("env_cfg", {}) if args.verb == "train" else {}
    loader = suited_to_machine(dict(dataset=stock_dataset(ours[f"{args.verb}_dataloader"].dataset, args.data_root)))
    if args.verb == "train":
        ours.optim_wrapper.optimizer.fused = args.best or None
        cfg |= dict(
            train_dataloader=dict(loader, batch_size=args.batch_size, sampler=dict(type="InfiniteSampler")),
            train_cfg=dict(type="IterBasedTrainLoop", max_iters=args.iters),
            optim_wrapper=dict(
                type=BFloat16OptimWrapper if args.amp else "OptimWrapper", optimizer=ours.optim_wrapper.optimizer
            ),
        )
    else:
        labels = loader["dataset"].get("ann_file")
        cfg |= dict(
            test_dataloader=dict(loader, batch_size=1, sampler=dict(type="DefaultSampler", shuffle=False)),
            test_cfg={},
            test_evaluator=dict(type="CocoMetric", ann_file=f"{args.data_root}/{labels}")
            if labels
            else dict(type="IoUMetric"),
        )
    return Config(cfg, format_python_code=False)


def plain_layers(layout: torch.memory_format) -> ExitStack:
    patches = [
        mock.patch(f"mmext.backbones.{module}.channels_last", lambda x: x.contiguous(memory_format=layout))
        for module in ("replknet", "cvt", "timm_model")
    ]
    patches += [
        mock.patch.object(cvt.Linear, "forward", nn.Linear.forward),
        mock.patch.object(cvt, "attention", F.scaled_dot_product_attention),
        mock.patch.object(cvt, "quick_gelu", lambda x: x * F.sigmoid(1.702 * x)),
        mock.patch.object(replknet, "gelu_then", lambda layer, x: layer(F.gelu(x))),
        mock.patch.object(replknet.DepthwiseConv2d, "forward", nn.Conv2d.forward),
    ]
    stack = ExitStack()
    for patch in patches:
        stack.enter_context(patch)
    return stack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verb", choices=("train", "test"))
    parser.add_argument("config")
    for flag, kind in (("--data-root", str), ("--work-dir", str), ("--iters", int), ("--batch-size", int)):
        parser.add_argument(flag, type=kind)
    parser.add_argument("--amp", action="store_true")
    parser.add_argument(
        "--best", action="store_true", help="channels-last, torch.compile, fused AdamW and merged kernels"
    )
    args = parser.parse_args()
    silence_dependencies()
    cfg = stock_config(read_config(args.config), args)
    with plain_layers(torch.channels_last if args.best else torch.contiguous_format):
        runner = Runner.from_cfg(cfg)
        if args.best:
            if args.verb == "test" and isinstance(runner.model.backbone, replknet.RepLKNet):
                runner.model.backbone.eval().fold_batch_norms()
            compile_dense_parts(runner.model.to(memory_format=torch.channels_last))
        with torch.autocast(get_device(), torch.bfloat16, enabled=args.amp and args.verb == "test"):
            getattr(runner, args.verb)()


if __name__ == "__main__":
    main()
