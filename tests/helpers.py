"""Narrow configs, tiny data sets and a way to call the command."""

import contextlib
import io
import json
from pathlib import Path

import torch
from mmengine import DefaultScope, MessageHub, MMLogger
from mmengine.visualization import Visualizer

from mmext.cli import main

ROOT = Path(__file__).parent.parent
NARROW = {
    "mmext.RepLKNet": dict(widths=(8, 8, 16, 16), depths=(1, 1, 2, 1)),
    "mmext.ConvNeXt": dict(widths=(8, 8, 16, 16), depths=(1, 1, 2, 1)),
    "mmext.CvT": dict(widths=(8, 8, 16), depths=(1, 1, 2)),
    "mmext.MSCN": dict(widths=(16, 16, 32, 32), depths=(1, 1, 2, 1)),
}


def relative_error(actual, expected):
    actual, expected = (torch.as_tensor(x).detach().double() for x in (actual, expected))
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-30))


def narrow_backbone(kind, **arguments):
    from mmext.registry import MODELS

    return MODELS.build({"type": kind, **NARROW[kind], **arguments})


def narrow(cfg):
    """Shrink a shipped config in place."""
    from mmext.engine.compose import use_crops, use_scales, use_schedule
    from mmext.engine.rcnn_parts import narrow_heads

    cfg.model.backbone.update(NARROW[cfg.model.backbone.type])
    use_schedule(cfg, steps=2, batch=2, warmup=0)
    if cfg.task == "segmentation":
        use_crops(cfg, scale=(96, 64), crop=65, stride=40 if cfg.model.test_cfg.mode == "slide" else None)
        cfg.model.decode_head.channels = cfg.model.auxiliary_head.channels = 8
    elif cfg.task == "pretraining":
        cfg.model.update(hidden_width=16, embedding_width=8)
        cfg.train_dataloader.dataset.pipeline[0].size = 64
        use_schedule(cfg, steps=2, batch=4, warmup=0)
    else:
        use_scales(cfg, short_sides=(64, 96), test=(128, 96))
        narrow_heads(cfg.model, width=64 if cfg.head == "fcos" else 8, regions=8)  # FCOS has 32 groups
        cfg.model.test_cfg.get("rcnn", cfg.model.test_cfg).update(score_thr=0.0, max_per_img=5)


def narrow_config(name, data, more="", folder="."):
    """Write a narrow form of a shipped config, as a user outside the checkout would."""
    path = Path(folder, f"{Path(name).name}.py").absolute()
    path.write_text(
        f"_base_ = 'mmext::{name}.py'\n"
        "from tests.helpers import narrow\n"
        "narrow(_base_)\n"
        "from mmext.engine.config import datasets_of\n"
        f"[__dataset.update(data_root={str(data / name.rpartition('_')[2])!r}) for __dataset in datasets_of(_base_)]\n"
        "_base_.model.backbone.init_cfg = None\n" + more
    )
    return path


def call(*arguments):
    """Run `mmext ...` in this process; return its status, output and errors."""
    # mmengine names these by the second, so quick runs in one process would share them.
    for manager in (DefaultScope, MessageHub, MMLogger, Visualizer):
        manager._instance_dict.clear()
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return status, out.getvalue(), err.getvalue()


def run(*arguments):
    """Run a command that must succeed, and return the record that it names."""
    status, out, err = call(*arguments)
    assert status == 0, err
    return json.loads(Path(out.rpartition("Record: ")[2].strip()).read_text())


def scores(config, root, predictions, *options):
    status, out, err = call("score", config, predictions, "--data-root", root, "--json", *options)
    assert status == 0, err
    return json.loads(out.splitlines()[-1])


def refusal(*arguments):
    """Run a command that must be refused, and return the message."""
    status, _, err = call(*arguments)
    assert status == 2, err
    assert "Traceback" not in err
    return err


def weights_of(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_weights(first, second):
    first, second = weights_of(first), weights_of(second)
    assert first.keys() == second.keys()
    assert [key for key in first if not torch.equal(first[key], second[key])] == []


def write_data_sets(root):
    from mmext.data import Coco, Voc
    from mmext.data.generated import (
        save_image,
        save_text,
        scenes,
        write_ade20k,
        write_cityscapes,
        write_coco,
        write_voc,
    )

    for split, count in (("training", 6), ("validation", 7)):
        write_ade20k(root / "ade20k", split, count)
    for split in ("train", "val"):
        write_cityscapes(root / "cityscapes", split, 3)
        write_coco(root / "coco", f"{split}2017", 4, Coco.METAINFO["classes"])
        home, names = root / "voc12" / "VOC2012", []
        for scene in scenes(split, 3):
            save_image(scene.image, home / "JPEGImages" / f"{scene.name}.jpg")
            save_image(scene.labels([1, 2, 20], background=0), home / "SegmentationClass" / f"{scene.name}.png")
            names.append(scene.name)
        save_text("\n".join(names), home / "ImageSets" / "Segmentation" / f"{split}.txt")
    (root / "r50").symlink_to(root / "ade20k" / "images")  # for pretrain_*_r50
    for year, split in (("VOC2007", "trainval"), ("VOC2012", "trainval"), ("VOC2007", "test")):
        write_voc(root / "voc" / year, split, 3, Voc.METAINFO["classes"])
