import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mmext.cli.parser import build_parser
from mmext.data.generated import save_image
from mmext.engine import checking, submission
from mmext.engine.flags import Flags
from tests.helpers import call, narrow_backbone, narrow_config, refusal, run

SEGMENTATION, MASK_RCNN = "upernet_replknet31b_ade20k", "mask_rcnn_convnext_tiny_coco"


def copy_of(data, name):
    return shutil.copytree(data / name, Path("copy"))


def cut_off(path):
    os.truncate(path, path.stat().st_size // 2)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def problems_of(config, processes=1, **flags):
    return checking.check(Flags(str(config), **flags), processes, quick=True)


def test_a_sound_run_shows_its_weights_frequencies_and_overlays(data):
    torch.save(weights := narrow_backbone("mmext.RepLKNet").state_dict(), "w.pth")
    status, out, err = call("check", narrow_config(SEGMENTATION, data), "--pretrained", "w.pth", "--work-dir", "run")
    assert status == 0 and "6/6" in err and "7/7" in err and "did not run" not in out
    assert f"{len(weights)} of RepLKNet's {len(weights)} tensors" in out and "31x31 fft" in out
    masks = [np.asarray(Image.open(path)) for path in (data / "ade20k/annotations/training").iterdir()]
    row = next(line.split() for line in out.splitlines() if line.startswith("building"))
    assert row[1:3] == [f"{np.mean(np.array(masks) == 2):.3%}", str(sum(2 in mask for mask in masks))]
    assert "training lacks 146 of the 150 classes" in out
    assert Image.open("run/check/overlays.jpg").width == 1920


def test_objects_are_counted_and_drawn(data):
    status, out, _ = call("check", narrow_config(MASK_RCNN, data))
    labels = json.loads((data / "coco/annotations/instances_train2017.json").read_text())["annotations"]
    row = next(line.split() for line in out.splitlines() if line.startswith("person"))
    assert (status, row[1]) == (0, str(sum(one["category_id"] == 1 for one in labels)))
    assert Path(out.partition("Overlays: ")[2].splitlines()[0]).is_file() and "did not run" not in out


def test_every_problem_is_listed_at_once(data):
    root = copy_of(data, "ade20k")
    cut_off(root / "images/training/training_0001.jpg")
    save_image(np.full((96, 128), 200, np.uint8), root / "annotations/training/training_0001.png")
    (root / "annotations/training/training_0002.png").unlink()
    save_image(np.ones((5, 5), np.uint8), root / "annotations/validation/validation_0006.png")
    (root / "images/validation/validation_0000.jpg").unlink()
    torch.save(narrow_backbone("mmext.ConvNeXt").state_dict(), "other.pth")
    options = "model.decode_head.dropout=0", "optim_wrapper.optimizer.lrr=1", "model.decode_head.num_classes=19"
    flags = "--data-root", root, "--pretrained", "other.pth", "--gpus", 3, "--cfg-options", *options
    message = refusal("check", narrow_config(SEGMENTATION, data), *flags)
    for part in (
        "3 processes cannot share",
        "Did you mean dropout_ratio?",
        "Did you mean lr?",
        "other.pth does not fit",
        "has 150 classes",
        "training_0001.jpg: image file is truncated",
        "training_0001.png holds the value 200",
        "no mask for training_0002",
        "no image for validation_0000",
        "validation_0006.png is 5x5",
    ):
        assert message.count(part) == 1, part


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (dict(batch_size=1), "pooling branch"),
        (dict(cfg_options={"train_dataloader.batch_size": 4}), "global batch is 2"),
        (dict(cfg_options={"model.decode_head.in_channels": [1, 2, 3, 4]}), "the backbone gives [8, 8, 16, 16]"),
        (dict(cfg_options={"model.decode_head.type": "UperHead"}), "UperHead is not in the"),
        (dict(cfg_options={"custom_hooks": [dict(type="EmaHook")]}), "EmaHook is not in the"),
        (dict(cfg_options={"val_evaluator.type": "mmext.VocMetric"}), "suit the data set"),
        (dict(cfg_options={"val_dataloader.dataset.test_mode": False}), "Set test_mode=True"),
        (dict(cfg_options={"val_dataloader.dataset.ann_file": "other.txt"}), "has no setting ann_file"),
        (dict(cfg_options={"train_dataloader.dataset.labelled": False}), "no labels to train on"),
        (dict(cfg_options={"train_cfg.max_iters": 0}), "a positive max_iters"),
        (dict(cfg_options={"optim_wrapper.optimizer.type": "Adamw"}), "Adamw is not in the"),
        (dict(cfg_options={"param_scheduler.warmup": 500}), "fractions of the run"),
        (dict(backbone="replknet99"), "replknet31l"),
        (dict(pretrained="absent.pth"), "absent.pth"),
        (dict(resume="absent.pth"), "absent.pth"),
    ],
)
def test_what_would_stop_the_run_is_a_problem(data, flags, message):
    (problem,) = problems_of(narrow_config(SEGMENTATION, data), **flags)
    assert message in problem


def test_a_contrastive_batch_is_checked_on_all_processes(data):
    config = narrow_config("pretrain_mscn_r50", data)
    assert "adds no negatives" in problems_of(config, micro_batch=2)[0]
    assert "this one is 16 and there are 13 images" in problems_of(config, processes=2, batch_size=16)[0]


def test_what_only_a_gpu_or_a_wrapper_needs_is_no_problem(data):
    more = (
        "_base_.train_dataloader.dataset = dict(type='RepeatDataset', times=2, dataset=_base_.train_dataloader.dataset)"
        "\ntrain_dataloader, optim_wrapper = dict(persistent_workers=True), dict(type='AmpOptimWrapper')"
    )
    config = narrow_config(SEGMENTATION, data, more)
    assert problems_of(config) == []
    assert "a positive max_iters" in problems_of(config, cfg_options={"train_cfg.max_iters": 0})[0]


def test_scoring_on_training_images_must_show_in_the_splits_names(data):
    config, key = narrow_config(SEGMENTATION, data), "val_dataloader.dataset"
    options = {f"{key}.images": "images/training", f"{key}.masks": "annotations/training"}
    (problem,) = problems_of(config, cfg_options=options)
    assert "6 of the 6 images of split validation are also in the training split" in problem
    assert problem in refusal("train", config, "--cfg-options", *map("=".join, options.items()))
    assert problems_of(config, cfg_options={f"{key}.split": "training"}) == []
    apart = {f"{key}.indices": -2, "train_dataloader.dataset.indices": 4}
    assert problems_of(config, cfg_options=options | apart) == []


def test_submit_queues_nothing_that_would_be_refused(data, monkeypatch):
    queued = []
    monkeypatch.setattr(submission, "_slurm", lambda *command, cwd: queued.append(command) or "7")
    root = copy_of(data, "ade20k")
    cut_off(root / "images/validation/validation_0003.jpg")
    training = narrow_config(SEGMENTATION, data), "--work-dir", "run"
    command = "submit", "--gpus", 2, *training
    assert "validation_0003.jpg" in refusal(*command, "--data-root", root)
    assert "absent.pth" in refusal(*command, "--pretrained", "absent.pth")
    run("train", *training)
    Path("run/iter_3.pth").touch()  # damaged, and left for the job to set aside
    assert "already holds a run" in refusal(*command)
    assert "max_iters: 2 then, 5 now" in refusal(*command, "--resume", "--iters", 5)
    assert not queued
    assert call(*command, "--resume")[0] == 0 and len(queued) == 1 and Path("run/iter_3.pth").exists()


@pytest.mark.parametrize("name", [SEGMENTATION, "faster_rcnn_cvt13_voc", "pretrain_mscn_r50"])
def test_the_quick_check_prints_and_writes_nothing(name, data, capfd):
    config = narrow_config(name, data)
    assert problems_of(config, processes=2) == []
    assert capfd.readouterr() == ("", "") and not Path("work_dirs").exists()


def test_the_quick_check_samples_training_and_reads_all_of_validation(data, monkeypatch):
    monkeypatch.setattr(checking, "QUICK_TRAINING_IMAGES", 2)
    root = copy_of(data, "ade20k")
    for name in ("training/training_0003", "training/training_0005", "validation/validation_0003"):
        cut_off(root / "images" / f"{name}.jpg")
    config = narrow_config(SEGMENTATION, data)
    found = problems_of(config, data_root=str(root))
    assert [Path(problem.split()[2]).stem for problem in found] == ["training_0005", "validation_0003"]
    message = refusal("train", config, "--data-root", root, "--work-dir", "run", "--iters", 1_000_000)
    assert all(problem in message for problem in found) and not list(Path("run").glob("*.pth"))


def test_validation_objects_without_masks_stop_mask_rcnn_before_step_1(data):
    root, config = copy_of(data, "coco"), narrow_config(MASK_RCNN, data)
    edit_json(
        root / "annotations/instances_val2017.json", lambda content: content["annotations"][0].pop("segmentation")
    )
    (problem,) = problems_of(config, data_root=str(root))
    assert "no segmentation for 1 objects" in problem
    assert problem in refusal("train", config, "--data-root", root, "--iters", 1_000_000)


def test_a_validation_split_without_labels_is_a_problem(data):
    root = copy_of(data, "ade20k")
    for path in (root / "annotations/validation").iterdir():
        Image.new("L", (128, 96)).save(path)
    (problem,) = problems_of(narrow_config(SEGMENTATION, data), data_root=str(root))
    assert "nothing labelled" in problem


def test_check_takes_every_flag_of_train():
    train, check = (vars(build_parser().parse_args([verb, "config"])) for verb in ("train", "check"))
    assert [name for name in train if check.get(name, "absent") != train[name]] == ["verb", "run"]
