"""Train a shipped config's model on the stock stack: python -m benchmarks.stock CONFIG DATA WORK_DIR STEPS BATCH.

mmseg's and mmdet's own models, heads, data sets and loop run under mmengine's Runner. RepLKNet and CvT, which they
lack, are our definitions on torch's own conv2d and linear, in the default memory layout.
"""

import sys
from contextlib import ExitStack
from unittest import mock

from mmengine.config import Config
from mmengine.registry import MODELS
from mmengine.runner import Runner
from torch import nn

from mmext.backbones import InputSpec, cvt, replknet
from mmext.compat.noise import silence_dependencies
from mmext.engine.config import read_config

PLAIN_BACKBONES = {
    "mmext.ConvNeXt": dict(_delete_=True, type="mmext.TimmModel", model_name="convnext_tiny", drop_path_rate=0.4),
    "mmext.MSCN": dict(_delete_=True, type="mmdet.ResNet", depth=50, norm_eval=False),
}
STOCK_TYPES = {
    "mmext.Segmentor": "EncoderDecoder",
    "mmext.TwoStageDetector": "MaskRCNN",
    "mmext.SegPreprocessor": "SegDataPreProcessor",
    "mmext.DetPreprocessor": "DetDataPreprocessor",
    "mmext.UPerHead": "UPerHead",
    "mmext.FCNHead": "FCNHead",
    "mmext.LoadImage": "LoadImageFromFile",
    "mmext.LoadMask": "LoadAnnotations",
}
STOCK_DATA = {
    "segmentation": dict(
        type="ADE20KDataset", data_prefix=dict(img_path="images/training", seg_map_path="annotations/training")
    ),
    "detection": dict(
        type="CocoDataset", ann_file="annotations/instances_train2017.json", data_prefix=dict(img="train2017")
    ),
}


def stock_config(ours: Config, data: str, steps: int, batch: int) -> Config:
    ours.model.backbone.init_cfg = None
    widths = list(MODELS.build(ours.model.backbone).widths)
    ours.merge_from_dict({"model.backbone": PLAIN_BACKBONES.get(ours.model.backbone.type, {})})
    model, pipeline, spec = ours.model, ours.train_dataloader.dataset.pipeline, InputSpec()
    for part in (model, *model.values(), *pipeline):
        if isinstance(part, dict) and part.get("type") in STOCK_TYPES:
            part["type"] = STOCK_TYPES[part["type"]]
    model.data_preprocessor.update(mean=spec.mean, std=spec.std, bgr_to_rgb=True)
    if "neck" in model:
        model.neck.in_channels = widths
    else:
        model.decode_head.in_channels, model.auxiliary_head.in_channels = widths, widths[2]
    dataset = dict(STOCK_DATA[ours.task], data_root=data, pipeline=pipeline)
    return Config(
        dict(
            default_scope=ours.default_scope,
            model=model,
            train_dataloader=dict(dataset=dataset, batch_size=batch, sampler=dict(type="InfiniteSampler")),
            train_cfg=dict(type="IterBasedTrainLoop", max_iters=steps),
            optim_wrapper=dict(optimizer=ours.optim_wrapper.optimizer),
            default_hooks=dict(checkpoint=None, logger=dict(type="LoggerHook", interval=1)),
            log_processor=dict(by_epoch=False, window_size=1),
            visualizer=ours.visualizer,
            randomness=ours.randomness,
        )
    )


def main() -> None:
    config, data, work_dir, steps, batch = sys.argv[1:]
    silence_dependencies()
    cfg = stock_config(read_config(config), data, int(steps), int(batch))
    cfg.work_dir = work_dir
    with ExitStack() as plain:
        for module in ("replknet", "cvt", "timm_model"):
            plain.enter_context(mock.patch(f"mmext.backbones.{module}.channels_last", lambda x: x.contiguous()))
        plain.enter_context(mock.patch.object(cvt.TokenLinear, "forward", nn.Linear.forward))
        plain.enter_context(mock.patch.object(replknet.DepthwiseConv2d, "forward", nn.Conv2d.forward))
        Runner.from_cfg(cfg).train()


if __name__ == "__main__":
    main()
