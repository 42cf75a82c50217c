import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from mmext.data.generated import save_image
from mmext.engine import pretraining
from tests.helpers import call, narrow_config, refusal, run, weights_of

FILTER = {"sigma": 5.0, "kernel_size": 11}


@pytest.fixture
def config(data):
    return narrow_config("pretrain_mscn_r50", data)


@pytest.mark.parametrize("detector", ["faster_rcnn_mscn_r50_voc", "papers/moco_faster_rcnn_c4_voc"])
def test_a_detector_starts_from_the_checkpoint_with_its_filter(config, data, detector):
    run("train", config, "--work-dir", "pre")
    flags = "--pretrained", "pre/iter_2.pth", "--cfg-options", "optim_wrapper.optimizer.lr=0"
    record = run("train", narrow_config(detector, data), "--work-dir", "det", *flags)
    assert record["input"]["high_pass"] == FILTER and "voc_AP50" in record["metrics"]
    encoder, trained = weights_of("pre/iter_2.pth"), weights_of("det/iter_2.pth")
    home = "roi_head.shared_head" if "c4" in detector else "backbone"
    assert torch.equal(trained[f"{home}.layer4.0.conv2.weight"], encoder["backbone.layer4.0.conv2.weight"])
    assert torch.equal(trained["backbone.conv1.weight"], encoder["backbone.conv1.weight"])


def test_simclr_has_no_filter_and_the_rate_follows_the_batch(data):
    record = run("train", narrow_config("pretrain_simclr_r50", data), "--work-dir", "run", "--batch-size", 9)
    assert record["input"]["high_pass"] is None
    groups = torch.load("run/iter_2.pth", weights_only=True)["optimizer"]["param_groups"]
    assert sorted((group["weight_decay"], group["initial_lr"]) for group in groups) == [
        (0, 0.075 * 3),
        (1e-6, 0.075 * 3),
    ]


@pytest.mark.parametrize("backbone", ["replknet31b", "cvt13", "convnext_tiny"])
def test_any_backbone_can_be_the_encoder(data, backbone):
    swap = f"from mmext.engine.compose import use_backbone\nuse_backbone(_base_, {backbone!r})\nnarrow(_base_)\n"
    run("train", narrow_config("pretrain_mscn_r50", data, swap), "--work-dir", "pre", "--amp")
    optimizer = torch.load("pre/iter_2.pth", weights_only=True)["optimizer"]
    assert len(optimizer["state"]) == sum(len(group["params"]) for group in optimizer["param_groups"])
    record = run("train", narrow_config(f"upernet_{backbone}_ade20k", data), "--pretrained", "pre/iter_2.pth")
    assert record["input"]["high_pass"] == FILTER


def test_imagenets_oddities_load_and_an_unreadable_image_is_named_and_counted(config):
    picture = Image.effect_noise((70, 50), 50)
    Path("images/n01").mkdir(parents=True)
    for name, mode, kind in (("grey", "L", "JPEG"), ("n01/cmyk", "CMYK", "JPEG"), ("n01/png", "RGBA", "PNG")):
        picture.convert(mode).save(f"images/{name}.JPEG", kind)
    Path("images/cut.jpg").write_bytes(Path("images/grey.JPEG").read_bytes()[:900])
    flags = "--data-root", "images", "--work-dir", "run", "--cfg-options", "train_dataloader.num_workers=1"
    status, out, _ = call("train", config, *flags)
    assert status == 0 and out.count("Cannot read images/cut.jpg") == 1
    assert json.loads(Path("run/result.json").read_text())["dropped"] == {"unreadable images": 1}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--micro-batch", 2], "adds no negatives"),
        (["--data-root", "empty"], "no image under empty"),
        (["--batch-size", 64], "there are 13 images"),
        (["--cfg-options", "model.data_preprocessor.masks.grid_ratio=15"], "between 0 and 1"),
    ],
)
def test_mistakes_are_refused(config, flags, message):
    Path("empty").mkdir()
    assert message in refusal("train", config, *flags)


def test_probe_scores_a_labelled_folder(config):
    for split in ("train", "val"):
        for name, stripes in (("across", (8, 1)), ("down", (1, 8))):
            for number in range(6):
                picture = Image.effect_noise(stripes, 90).resize((80, 80), Image.Resampling.NEAREST)
                save_image(picture, Path("labelled", split, name, f"{number}.png"))
    shutil.copytree("labelled/train", "labelled/val", dirs_exist_ok=True)  # so that any sane encoder scores well
    run("train", config, "--work-dir", "pre")
    for source in ("pre/iter_2.pth", "none"):
        status, out, err = call("probe", config, source, "--data-root", "labelled", "--json")
        assert status == 0, err
        assert json.loads(out.splitlines()[-1])["linear_top1"] > 80
    assert "one subfolder for each class" in refusal("probe", config, "none", "--data-root", "labelled/train")


def test_probe_feeds_the_encoder_as_it_was_trained_unless_told_otherwise(config, data, monkeypatch):
    size = "--cfg-options", "train_dataloader.dataset.pipeline.0.size=32"
    run("train", config, "--work-dir", "pre", *size)
    for split in ("train", "val"):
        shutil.copytree(data / "r50", f"labelled/{split}")
    features = []
    monkeypatch.setattr(pretraining, "linear_accuracy", lambda train, *_: features.append(train) or 0.0)
    for name, *flags in (
        (config, *size),
        ("pretrain_simclr_r50",),  # 224 pixels and no filter
        (config, "--cfg-options", "model.data_preprocessor.high_pass=False"),
    ):
        assert call("probe", name, "pre/iter_2.pth", "--data-root", "labelled", *flags)[0] == 0
    assert [torch.equal(features[0], other) for other in features[1:]] == [True, False]


def test_check_draws_a_folder_without_labels(config):
    assert call("check", config, "--work-dir", "run")[0] == 0
    assert Image.open("run/check/overlays.jpg").width == 1920


def test_views_draws_a_row_for_each_view(data):
    image = next((data / "r50" / "training").iterdir())
    assert call("views", "pretrain_mscn_r50", image, "--out", "sheets/v.png", "--draws", 2)[0] == 0
    assert "nothing is overwritten" in refusal("views", "pretrain_mscn_r50", image, "--out", image)
    assert Image.open("sheets/v.png").size == (2 * 226 + 2, 3 * 226 + 2)
