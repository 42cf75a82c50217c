import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from PIL import Image

from tests.helpers import call, narrow_config, run, weights_of

SEGMENTATION = "upernet_replknet31b_ade20k"


class Preempt(Hook):
    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if runner.iter + 1 == 2:
            signal.raise_signal(signal.SIGTERM)


class Poison(Hook):
    def __init__(self, steps):
        self.steps = steps

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter + 1 in self.steps:
            data_batch["inputs"][0] = data_batch["inputs"][0] * torch.nan


def poisoned(data, steps):
    hooks = f"custom_hooks = [dict(type='tests.engine.test_numerics.Poison', steps={steps})]\n"
    return narrow_config(SEGMENTATION, data, hooks + "default_hooks = dict(checkpoint=dict(interval=1))")


def test_one_bad_step_is_skipped_and_counted(data):
    assert run("train", poisoned(data, [2]), "--iters", 3, "--work-dir", "run")["skipped_steps"] == 1
    assert all(tensor.isfinite().all() for tensor in weights_of("run/iter_3.pth").values())


def test_a_stop_saves_even_after_a_skipped_step(data):
    config = poisoned(data, [2])
    config.write_text(config.read_text() + "\ncustom_hooks.append(dict(type='tests.engine.test_numerics.Preempt'))")
    assert call("train", config, "--iters", 4, "--work-dir", "run")[0] == 75
    assert all(tensor.isfinite().all() for tensor in weights_of("run/iter_2.pth").values())


@pytest.mark.parametrize("steps", [5, 40])
def test_a_loss_that_stays_bad_stops_the_run_with_no_score(data, steps):
    status, _, err = call("train", poisoned(data, list(range(3, 41))), "--iters", steps, "--work-dir", "run")
    assert status == 1 and "not been finite since step 3" in err
    assert sorted(path.name for path in Path("run").glob("*.*") if path.suffix in (".pth", ".json")) == [
        "iter_1.pth",
        "iter_2.pth",
    ]


def test_wholly_unlabelled_crops_and_images_without_boxes_are_ordinary(data):
    shutil.copytree(data / "ade20k", "blank")
    for path in Path("blank/annotations/training").iterdir():
        Image.new("L", (128, 96)).save(path)
    assert run("train", narrow_config(SEGMENTATION, data), "--data-root", "blank", "--amp")["skipped_steps"] == 0

    shutil.copytree(data / "coco", "bare")
    labels = Path("bare/annotations/instances_train2017.json")
    labels.write_text(json.dumps(json.loads(labels.read_text()) | {"annotations": []}))
    flags = "--data-root", "bare", "--amp", "--cfg-options", "train_dataloader.dataset.filter_cfg.filter_empty_gt=False"
    assert run("train", narrow_config("cascade_mask_rcnn_cvt13_coco", data), *flags)["skipped_steps"] == 0


def test_boxes_stay_float32_under_autocast(data):
    from mmdet.structures import DetDataSample
    from mmengine.registry import MODELS, DefaultScope

    from mmext.engine.config import read_config

    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(read_config(str(narrow_config("mask_rcnn_cvt13_coco", data))).model).eval()
    seen = []
    model.roi_head.bbox_roi_extractor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    sample = DetDataSample(metainfo=dict(img_shape=(64, 96), ori_shape=(64, 96), scale_factor=(1.0, 1.0)))
    with torch.no_grad(), torch.autocast("cpu"):
        (found,) = model.test_step({"inputs": [torch.rand(3, 64, 96) * 255], "data_samples": [sample]})
    for boxes in (seen[0], found.pred_instances.bboxes):
        assert boxes.dtype == torch.float32 and not torch.equal(boxes, boxes.bfloat16().float())


def test_tensorboard_gets_the_loss_and_the_score(data):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    backends = "visualizer = dict(vis_backends=[dict(type='TensorboardVisBackend')])"
    record = run("train", narrow_config(SEGMENTATION, data, backends), "--work-dir", "run")
    events = EventAccumulator(str(next(Path("run").rglob("events.out.*")))).Reload()
    assert [event.step for event in events.Scalars("loss")] == [1, 2]
    assert events.Scalars("aAcc")[0].value == pytest.approx(record["metrics"]["aAcc"])


@pytest.mark.parametrize("name", ["upernet_replknet31b_ade20k", "mask_rcnn_convnext_tiny_coco"])
def test_a_compiled_run_learns_the_same_weights(data, name, monkeypatch):
    """Dynamo and autograd trace it all; the C++ back end would take minutes and need a compiler."""
    graphs, compile_ = [], torch.compile
    backend = torch._dynamo.lookup_backend("aot_eager")
    monkeypatch.setattr(torch, "compile", lambda f: compile_(f, backend=lambda *g: graphs.append(g) or backend(*g)))
    config = narrow_config(name, data, "_base_.optim_wrapper.optimizer = dict(type='SGD', lr=0.01)\n")
    plain = run("train", config, "--iters", 1, "--work-dir", "plain")
    compiled = run("train", config, "--iters", 1, "--work-dir", "compiled", "--compile")
    assert len(graphs) == (3 if name.startswith("upernet") else 2)  # one for each dense part: no breaks
    torch.testing.assert_close(*(weights_of(record["checkpoint"]["path"]) for record in (compiled, plain)))
