"""Records that the commands wrote, and work directories that the stock tools wrote."""

import json
import shutil
from pathlib import Path

import mmdet
import mmseg
import pytest
from mmengine.config import Config
from mmengine.runner import Runner

from mmext.engine.config import read_config
from mmext.engine.curve import Curve
from mmext.engine.rcnn_parts import narrow_heads
from mmext.engine.recipe import recipe_of
from tests.helpers import call, narrow_config, run
from tests.study.leaderboard.records import leaderboard, record

SEGMENTATION = "upernet_convnext_tiny_ade20k"


def test_real_records_share_a_table_and_a_tested_checkpoint_counts_once(data):
    config = narrow_config(SEGMENTATION, data)
    first = run("train", config, "--work-dir", "runs/a")
    second = run("train", config, "--work-dir", "runs/b", "--seed", 1)
    run("test", config, "runs/a/iter_2.pth", "--work-dir", "runs/a")
    other = narrow_config("upernet_replknet31b_ade20k", data)
    run("train", other, "--work-dir", "runs/c")
    run("train", other, "--work-dir", "runs/d", "--pretrained", "runs/c/iter_2.pth")
    fold = Path(shutil.copytree(data / "ade20k", "fold"))
    masks = sorted((fold / "annotations" / "validation").iterdir(), key=lambda path: path.stat().st_size)
    shutil.copy(masks[0], masks[-1])
    run("test", config, "runs/a/iter_2.pth", "--work-dir", "runs/fold", "--data-root", fold)

    out, rows = leaderboard()
    *together, apart = rows
    assert {(row["table"], row["backbone"], row["pretraining"], row["seeds"]) for row in together} == {
        ("ADE20K, UperNet, protocol 1", "convnext_tiny", "none", "2"),
        ("ADE20K, UperNet, protocol 1", "replknet31b", "none", "1"),
        ("ADE20K, UperNet, protocol 1", "replknet31b", "ADE20K (6 images)", "1"),
    }
    (merged,) = [row for row in together if row["seeds"] == "2"]
    assert float(merged["mIoU"]) == pytest.approx((first["metrics"]["mIoU"] + second["metrics"]["mIoU"]) / 2)
    assert float(merged["flops_g"]) == first["cost"]["multiply_accumulates"]["total"] / 1e9
    assert "is left out: it repeats runs/a/result.json" in out
    assert apart["set_apart_by"].startswith("fingerprint") and ";" not in apart["set_apart_by"]


def test_a_run_on_other_training_labels_ranks_apart_even_if_they_changed_midway(data):
    shutil.copytree(data / "ade20k", "data/ade20k")
    options = "--iters", 2, "--cfg-options", "train_cfg.val_interval=1", "default_hooks.checkpoint.max_keep_ckpts=2"
    command = "train", narrow_config(SEGMENTATION, Path("data")), *options
    before = run(*command, "--work-dir", "runs/a")["protocol"]["train_digest"]
    shutil.copytree("runs/a", "runs/midway", ignore=shutil.ignore_patterns("iter_2.pth", "result.json"))
    shutil.copy(*sorted(Path("data/ade20k/annotations/training").iterdir())[:2])
    after = run(*command, "--work-dir", "runs/b", "--seed", 1)["protocol"]["train_digest"]
    assert (
        run(*command, "--work-dir", "runs/midway", "--resume")["protocol"]["train_digest"] == f"{before} then {after}"
    )
    _, (_, *others) = leaderboard()
    assert [row["set_apart_by"].split()[:4] for row in others] == [["fingerprint", "of", "the", "training"]] * 2


def test_the_curve_survives_a_resume_and_an_uncountable_model_keeps_its_record(data, monkeypatch):
    monkeypatch.setattr("mmext.engine.curve._LOSS_POINTS", 2)  # so that step 2 lies inside a stretch
    monkeypatch.setattr("mmext.engine.record.multiply_accumulates", lambda cfg: 1 / 0)
    options = "--iters", 6, "--cfg-options", "train_cfg.val_interval=2", "default_hooks.checkpoint.max_keep_ckpts=3"
    command = "train", narrow_config(SEGMENTATION, data), "--work-dir", "run", *options
    whole = run(*command)
    assert whole["curve"]["loss"]["steps"] == [3, 6] and whole["curve"]["mIoU"]["steps"] == [2, 4, 6]
    assert whole["curve"]["mIoU"]["values"][-1] == round(whole["metrics"]["mIoU"], 5)
    assert whole["cost"]["multiply_accumulates"] is None
    for name in ("iter_4.pth", "iter_6.pth", "result.json"):
        Path("run", name).unlink()
    assert "run is left out: it has no result.json yet" in leaderboard("run")[0]
    assert run(*command, "--resume")["curve"] == whole["curve"]


def test_the_loss_is_averaged_over_stretches_without_its_non_finite_steps():
    curve = Curve()
    for step in range(1, 251):
        curve.add_loss(step, 250, float("nan") if step == 2 else step)
    loss = curve.series()["loss"]
    assert (loss["steps"][:2], loss["values"][:2], loss["steps"][-1]) == ([3, 6], [2, 5], 250)


def stock_config(package, name, root, **options):
    """Return one of the library's own configs, with a narrow ResNet and small images."""
    cfg = Config.fromfile(Path(package.__file__).parent / ".mim" / "configs" / name)
    cfg.model.backbone.update(depth=18, base_channels=4, stem_channels=4, init_cfg=None)
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.update(num_workers=0, persistent_workers=False)
        loader.dataset.data_root = str(root)
        for step in loader.dataset.pipeline:
            step.update({key: (64, 64) for key in ("scale", "crop_size") if key in step})
    cfg.default_hooks.logger.interval, cfg.train_dataloader.batch_size = 1, 2
    cfg.merge_from_dict(options | {"randomness.seed": 3})
    return cfg


def stock_runner(cfg, work_dir):
    call("list")  # which forgets mmengine's loggers of this second
    cfg.work_dir = cfg.visualizer.name = work_dir
    return Runner.from_cfg(cfg)


def test_stock_work_directories_are_imported(data):
    segmentation = stock_config(mmseg, "upernet/upernet_r50_4xb4-80k_ade20k-512x512.py", data / "ade20k")
    segmentation.model.update(pretrained=None)
    segmentation.model.data_preprocessor.size = (64, 64)
    segmentation.model.decode_head.update(in_channels=[4, 8, 16, 32], channels=4)
    segmentation.model.auxiliary_head.update(in_channels=16, channels=4)
    segmentation.train_cfg.update(max_iters=2, val_interval=1)
    trained = stock_runner(segmentation, work_dir="runs/segmentation")
    trained.train()
    mean_iou = trained.message_hub.get_scalar("val/mIoU").current()
    tested = stock_runner(segmentation, work_dir="runs/tested").test()

    detection = stock_config(mmdet, "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", data / "coco")
    narrow_heads(detection.model, width=8, regions=8)
    detection.model.neck.in_channels, detection.train_cfg.max_epochs = [4, 8, 16, 32], 1
    detection.model.test_cfg.rcnn.score_thr = 0.0
    detection.val_evaluator.ann_file = str(data / "coco" / "annotations" / "instances_val2017.json")
    stock_runner(detection, work_dir="runs/detection").train()

    # An untrained detector scores 0, which would hide a wrong scale. And a config is never run.
    (scalars,) = Path("runs/detection").glob("*/vis_data/scalars.json")
    *steps, last = map(json.loads, scalars.read_text().splitlines())
    assert last["coco/bbox_mAP"] < 0.3
    scalars.write_text("".join(f"{json.dumps(line)}\n" for line in (*steps, last | {"coco/bbox_mAP": 0.382})))
    with scalars.with_name("config.py").open("a") as config:
        config.write("\nran = open('ran', 'w')\n")
    (cut,) = Path(shutil.copytree("runs/segmentation", "runs/cut")).glob("*/vis_data/scalars.json")
    cut.write_text(cut.read_text()[:-20])

    out, (first, second, third) = leaderboard()
    assert (first["backbone"], first["head"], first["dataset"]) == ("ResNetV1c-18", "upernet", "ADE20K")
    assert float(first["mIoU"]) == pytest.approx(mean_iou) and first["protocol"].startswith("2 steps at batch 2")
    assert (float(second["mIoU"]), second["rank"]) == (tested["mIoU"], "")
    assert (third["head"], third["dataset"], third["pretraining"]) == ("mask_rcnn", "COCO", "none")
    assert float(third["box_AP"]) == pytest.approx(38.2) and third["protocol"].startswith("1 epochs at batch 2")
    assert f"{cut.parent.parent} is left out: it has no validation at the end" in out and not Path("ran").exists()

    (start,) = Path("runs/segmentation").glob("2*")
    with (start / "vis_data/config.py").open("a") as config:
        config.write("\nload_from = 'upernet_cityscapes.pth'\n")
    for name, has_lines in (("30000101_000000", False), ("30000102_000000", True)):  # requeued; from an earlier step
        resumed = Path(shutil.copytree(start, start.with_name(name)))
        (resumed / f"{name}.log").write_text("\n    seed: 77\n    GPU number: 1\n")
        with (resumed / "vis_data/config.py").open("a") as config:
            config.write("\nresume = True\nload_from = None\n")
        if not has_lines:
            (resumed / "vis_data/scalars.json").unlink()
        _, (row,) = leaderboard("runs/segmentation")
        assert (row["seeds"], row["pretraining"]) == ("1", "Cityscapes")
        assert row["source"] == str(resumed if has_lines else start)


@pytest.mark.parametrize("pattern", ["upernet_{}_cityscapes", "cascade_mask_rcnn_{}_coco"])
def test_the_four_families_own_configs_share_a_protocol(pattern):
    for family in ("replknet31b", "cvt13", "convnext_tiny", "mscn_r50"):
        record(family, family, recipe=recipe_of(read_config(pattern.format(family))))
    _, rows = leaderboard()
    assert len(rows) == 4 and len({row["table"] for row in rows}) == 1
