"""mmengine's own Runner and the inference helpers take our configs."""

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmext.errors import UserError
from tests.helpers import narrow_config, run

FILTERED = "model = dict(data_preprocessor=dict(mean=(1.0, 2.0, 3.0), high_pass=dict(sigma=2.0, kernel_size=5)))"


def stock_runner(path, **changes):
    cfg = Config.fromfile(path)
    cfg.merge_from_dict({"work_dir": "run", **changes})
    return Runner.from_cfg(cfg)


def test_mmsegs_helpers_after_the_stock_runner(data):
    from mmseg.apis import inference_model, init_model

    runner = stock_runner(narrow_config("upernet_replknet31b_ade20k", data, FILTERED))
    runner.train()
    assert 0 <= runner.test()["mIoU"] <= 100
    model = init_model(str(narrow_config("upernet_replknet31b_ade20k", data)), "run/iter_2.pth", device="cpu")
    assert model.data_preprocessor.spec == runner.model.data_preprocessor.spec
    assert model.data_preprocessor.spec.high_pass
    found = inference_model(model, str(data / "ade20k/images/validation/validation_0000.jpg"))
    assert found.pred_sem_seg.shape == (96, 128)


def test_mmdets_helpers_after_the_stock_runner(data):
    from mmdet.apis import inference_detector, init_detector

    config = narrow_config("mask_rcnn_convnext_tiny_coco", data)
    stock_runner(config).train()
    assert torch.load("run/iter_2.pth", weights_only=True)["meta"]["mmext"]["backbone"] == "convnext_tiny"
    model = init_detector(str(config), "run/iter_2.pth", device="cpu")
    assert inference_detector(model, str(data / "coco/val2017/val2017_0000.jpg")).pred_instances.masks.shape == (
        5,
        96,
        128,
    )


def test_the_stock_runner_is_held_to_the_global_batch(data):
    runner = stock_runner(narrow_config("upernet_cvt13_ade20k", data), **{"train_dataloader.batch_size": 3})
    with pytest.raises(UserError, match="global batch is 2"):
        runner.train()


def test_stock_transforms_hooks_heads_and_metrics_mix_with_ours(data):
    more = (
        "_base_.train_dataloader.dataset.pipeline.insert(2, dict(type='RandomRotate', prob=1.0, degree=9))\n"
        "model = dict(auxiliary_head=dict(type='DepthwiseSeparableFCNHead'))\n"
        "custom_hooks = [dict(type='EMAHook')]\n"
        "val_evaluator = [dict(type='mmext.SegmentationMetric'), dict(type='IoUMetric', prefix='stock')]\n"
    )
    metrics = run("train", narrow_config("upernet_convnext_tiny_ade20k", data, more))["metrics"]
    assert metrics["stock/aAcc"] == pytest.approx(metrics["aAcc"], abs=0.006)
