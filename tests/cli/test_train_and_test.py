import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from PIL import Image

from mmext.engine.hooks import memory
from mmext.engine.testing import require_same_classes
from mmext.errors import UserError
from mmext.files import CONFIGS
from mmext.study import receptive_field
from mmext.study.leaderboard.boards import make_boards
from mmext.study.leaderboard.finding import find_records
from tests.helpers import assert_same_weights, call, narrow_backbone, narrow_config, refusal, run, weights_of

HEADLINE = "upernet_replknet31b_ade20k"
UNUSUAL = dict(mean=(9.0, 200.0, 77.0), std=(11.0, 99.0, 40.0), high_pass=dict(sigma=2.0, kernel_size=7))


@pytest.fixture
def config(data):
    return narrow_config(HEADLINE, data)


def pictures(folder):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*.png")}


def test_the_record_says_what_was_run(config):
    torch.save({"model": (source := narrow_backbone("mmext.RepLKNet").state_dict())}, "w.pth")
    flags = "--pretrained", "w.pth", "--iters", 3, "--batch-size", 4, "--micro-batch", 2, "--seed", 5
    record = run("train", config, "--work-dir", "run", *flags)
    assert [record[key] for key in ("backbone", "head", "dataset", "seed")] == ["replknet31b", "upernet", "ADE20K", 5]
    digest = hashlib.sha256(Path("w.pth").read_bytes()).hexdigest()
    assert record["pretrained"] == {"source": "w.pth", "sha256": digest, "tensors_loaded": len(source)}
    protocol = dict(global_batch=4, bn_batch=2, micro_batch=2, samples_seen=12, follows_full_schedule=False)
    protocol |= dict(input_size=[65, 65], test_mode="whole", eval_split="validation", eval_size=7)
    assert protocol.items() <= record["protocol"].items()
    assert len(record["per_class"]["IoU"]) == 150
    assert min(record["cost"][key] for key in ("parameters", "seconds", "images_per_second", "peak_memory_bytes")) > 0
    assert Path("run/last_checkpoint").read_text().endswith("iter_3.pth")
    assert weights_of("run/iter_3.pth")["backbone.stem.0.bn.num_batches_tracked"] == 6


def test_test_repeats_the_score_and_overwrites_no_other_record(config):
    trained = run("train", config, "--work-dir", "run")
    assert trained["pretrained"] is None and trained["backbone_code"] is None
    for flags in (
        [],
        ["--tta"],
        [
            "--cfg-options",
            "model.test_cfg.mode=slide",
            "model.test_cfg.crop_size=(40,40)",
            "model.test_cfg.stride=(30,30)",
        ],
        [],
    ):
        tested = run("test", config, "run/iter_2.pth", "--work-dir", "run", *flags)
    assert tested["metrics"] == trained["metrics"]
    assert tested["protocol"] == trained["protocol"]
    assert json.loads(Path("run/result.json").read_text()) == trained
    modes = [json.loads(path.read_text())["protocol"]["test_mode"] for path in Path("run").glob("*/result.json")]
    assert sorted(modes) == ["slide", "whole", "whole+tta"]


@pytest.mark.parametrize("name", [HEADLINE, "faster_rcnn_cvt13_voc"])
def test_backbone_normalisation_and_filter_travel_with_the_weights(name, data):
    import timm

    config = narrow_config(name, data)
    weights = timm.create_model("test_resnet").state_dict()
    torch.save({"state_dict": weights, "meta": {"mmext": {"input": UNUSUAL}}}, "w.pth")
    trained = run("train", config, "--work-dir", "run", "--backbone", "timm/test_resnet", "--pretrained", "w.pth")
    Path("w.pth").unlink()
    tested = run("test", config, "run/iter_2.pth", "--work-dir", "tested")
    resumed = run("train", config, "--work-dir", "run", "--resume")
    for record in (trained, tested, resumed):
        assert (record["backbone"], record["input"]) == ("timm/test_resnet", json.loads(json.dumps(UNUSUAL)))
        assert record["pretrained"] == trained["pretrained"]
    found = [{p.name: p.read_bytes() for p in Path(f, "predictions").iterdir()} for f in ("run", "tested")]
    assert found[0] == found[1]

    onward = run(
        "train", config, "--work-dir", "next", "--backbone", "timm/test_resnet", "--pretrained", "run/iter_2.pth"
    )
    assert onward["input"] == trained["input"]


def test_plain_resnet_weights_get_no_filter(data):
    torch.save(narrow_backbone("mmext.MSCN").state_dict(), "w.pth")
    record = run("train", narrow_config("papers/moco_faster_rcnn_c4_voc", data), "--pretrained", "w.pth", "--iters", 1)
    assert record["input"]["high_pass"] is None
    assert record["pretrained"]["tensors_loaded"] == len(torch.load("w.pth"))  # layer4 too, in the head


def test_a_backbone_file_of_ones_own(config):
    backbone = CONFIGS / "examples" / "my_backbone.py"
    trained = run("train", config, "--work-dir", "run", "--backbone", backbone, "--pretrained", "none")
    tested = run("test", config, "run/iter_2.pth", "--backbone", backbone)
    assert (tested["backbone"], tested["metrics"]) == ("my_backbone", trained["metrics"])
    resumed = run("train", config, "--work-dir", "run", "--backbone", backbone, "--pretrained", "none", "--resume")
    assert resumed["metrics"] == trained["metrics"]


def test_an_edited_backbone_is_no_seed_of_the_old_one(config):
    file = Path("net.py")
    text = (CONFIGS / "examples" / "my_backbone.py").read_text().replace("nn.ReLU()", "activation(method)")
    text = text.replace("init_cfg=None", "method='ReLU', init_cfg=None")
    text += "def activation(name):\n    return getattr(nn, name)()\n"
    own = "--backbone", file, "--pretrained", "none"

    def train(seed, source, *more):
        file.write_text(source)
        return run("train", config, "--work-dir", f"runs/{seed}", "--seed", seed, *own, *more)

    first = train(0, text)
    train(1, f"# A comment\n{text}class Unused: ...\n")
    tanh = train(2, text, "--cfg-options", "model.backbone.method=Tanh")
    tested = run("test", config, "runs/2/iter_2.pth", "--backbone", file, "--work-dir", "tested")
    assert (tested["metrics"], tested["test_recipe"]) == (tanh["metrics"], tanh["test_recipe"])
    assert receptive_field._config_of("net.py=runs/2/iter_2.pth").model.backbone.method == "Tanh"
    shutil.copy(file, "renamed.py")
    assert "method: 'Tanh' then, None now" in refusal("test", config, "runs/2/iter_2.pth", "--backbone", "renamed.py")

    edited = train(3, text.replace("getattr(nn, name)()", "nn.GELU()"))
    [board], _ = make_boards(find_records([Path("runs")])[0])
    assert sorted([one.seed for one in row.runs] for row in board.rows) == [[0, 1], [2], [3]]
    tested = run("test", config, "runs/0/iter_2.pth", "--backbone", file, "--work-dir", "retested")
    assert tested["backbone_code"] == f"{first['backbone_code']} then {edited['backbone_code']}"


@pytest.mark.parametrize(
    ("name", "setting", "difference", "harmless"),
    [
        (HEADLINE, "decode_head.align_corners=True", "True then, False now", "decode_head.loss_decode.loss_weight=2"),
        (HEADLINE, "decode_head.norm_cfg.eps=0.1", "0.1 then, None now", "decode_head.dropout_ratio=0.3"),
        (
            "faster_rcnn_cvt13_voc",
            "neck.upsample_cfg.mode=bilinear",
            "'bilinear' then, None now",
            "train_cfg.rcnn.sampler.num=16",
        ),
    ],
)
def test_weights_are_not_run_under_other_head_settings_unasked(name, setting, difference, harmless, data):
    config, setting = narrow_config(name, data), f"model.{setting}"
    trained = run("train", config, "--work-dir", "run", "--cfg-options", setting, f"model.{harmless}")
    assert f"{setting.partition('=')[0]}: {difference}" in refusal("test", config, "run/iter_2.pth")
    assert run("test", config, "run/iter_2.pth", "--cfg-options", setting)["metrics"] == trained["metrics"]


def test_a_class_may_be_renamed_but_not_moved():
    dataset = SimpleNamespace(metainfo={"classes": ["cat", "dog", "cow"]})
    require_same_classes({"classes": ["cat", "hound", "cow"]}, dataset, "w.pth")
    with pytest.raises(UserError, match="another order"):
        require_same_classes({"classes": ["bird", "cat", "dog"]}, dataset, "w.pth")


def test_a_checkpoint_of_the_stock_model_is_tested_as_it_is(config):
    from mmengine.registry import MODELS, DefaultScope

    from mmext.engine.config import read_config

    model = read_config(str(config)).model
    model.update(type="EncoderDecoder", data_preprocessor=None)
    model.decode_head.update(type="UPerHead", in_channels=model.backbone.widths)
    model.auxiliary_head.update(type="FCNHead", in_channels=model.backbone.widths[2])
    with DefaultScope.overwrite_default_scope("mmseg"):
        state = MODELS.build(model).state_dict()
    torch.save({"meta": {"CLASSES": ("wall",), "config": "open('ran', 'w')"}, "state_dict": state}, "authors.pth")
    record = run("test", config, "authors.pth", "--show-dir", "shown")
    assert record["pretrained"]["source"] == "unknown" and record["protocol"]["samples_seen"] is None
    assert [Image.open(path).size for path in Path("shown").iterdir()] == [(128, 96)] * 7

    del state["decode_head.conv_seg.weight"]
    torch.save(state, "partial.pth")
    assert "1 missing: decode_head.conv_seg.weight" in refusal("test", config, "partial.pth")


@pytest.mark.parametrize(
    ("name", "split", "copies"),
    [
        ("upernet_cvt13_cityscapes", "test", {"leftImg8bit/val": "leftImg8bit/test"}),
        ("mask_rcnn_cvt13_coco", "test-dev2017", {"val2017": "test2017", "annotations": "annotations"}),
        (
            "faster_rcnn_cvt13_voc",
            "VOC2012/test",
            {f"VOC2007/{f}": f"VOC2012/{f}" for f in ("JPEGImages", "ImageSets")},
        ),
    ],
)
def test_an_unlabelled_split_gets_predictions_and_no_score(name, split, copies, data):
    config = narrow_config(name, data)
    for source, target in copies.items():
        shutil.copytree(data / name.rpartition("_")[2] / source, Path("withheld", target))
    if name.endswith("coco"):
        content = json.loads(Path("withheld/annotations/instances_val2017.json").read_text())
        del content["annotations"]
        Path("withheld/annotations/image_info_test-dev2017.json").write_text(json.dumps(content))
    labelled = run("train", config, "--work-dir", "run", "--iters", 1)
    options = "--data-root", "withheld", "--cfg-options", f"test_dataloader.dataset.split={split}"
    record = run("test", config, "run/iter_1.pth", "--work-dir", "tested", "--show-dir", "shown", *options)
    assert record["metrics"] == {}
    saved = [
        sorted(p.read_bytes() for p in Path(f).rglob("*") if p.is_file() and "predictions" in str(p))
        for f in ("run", "tested")
    ]
    assert saved[0] == saved[1] and any(saved[0])
    assert len(pictures("shown")) == labelled["protocol"]["eval_size"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--batch-size", 1], "pooling branch"),
        (["--batch-size", 4, "--micro-batch", 3], "does not divide"),
        (["--data-root", "nowhere"], "annotations/training"),
        (["--backbone", "replknet99"], "replknet31l"),
        (["--backbone", "timm/nonesuch"], "timm has no model"),
        (["--backbone", "mscn_r50"], "mmext train pretrain_mscn_r50"),
        (["--pretrained", "absent.pth"], "absent.pth"),
        (["--cfg-options", "model.decode_head.type=UperHead"], "UperHead is not in the"),
        (["--cfg-options", "train_dataloader.sampler.type=InfiniteSampler"], "SeekableSampler"),
        (["--launcher", "slurm"], "srun"),
        (["--cfg-options", "train_dataloader.batch_size=4"], "global batch is 2"),
        (["--cfg-options", "model.decode_head.num_classes=19"], "has 150 classes"),
        (["--cfg-options", "model.decode_head.in_channels=[1,2,3,4]"], "the backbone gives [8, 8, 16, 16]"),
        (["--cfg-options", "model.test_cfg.mode=slide"], "crop_size=None and stride=None"),
        (["--cfg-options", "model.test_cfg.mode=sliding"], "'whole' or 'slide'"),
        (["--cfg-options", "model.data_preprocessor.high_pass=True"], "a dict of sigma"),
        (["--cfg-options", "optim_wrapper.optimizer.lr=-1"], "Invalid learning rate"),
        (["--cfg-options", "model.backbone.arch=32"], "31B"),
        (["--cfg-options", "default_hooks.memory.limit_gib=0.01"], "more devices, --amp, or --micro-batch"),
    ],
)
def test_a_mistake_stops_the_run_before_step_1(config, flags, message):
    assert message in refusal("train", config, "--work-dir", "run", *flags)
    assert not [*Path("run").glob("*.pth"), *Path("run").glob("result.json")]


def test_a_full_gpu_or_a_failed_compilation_ends_with_the_cause_and_a_cure(monkeypatch):
    from torch._inductor.exc import InductorError

    for error, cause, cure in (
        (torch.OutOfMemoryError("Tried to allocate 2 GiB"), "2 GiB", "--amp"),
        (InductorError(ValueError("no compiler"), None), "no compiler", "without --compile"),
    ):
        monkeypatch.setattr("mmext.engine.training.train", Mock(side_effect=error))
        status, _, err = call("train", HEADLINE)
        assert status == 1 and cause in err and cure in err


def test_an_unknown_config_gets_a_suggestion():
    assert f"Did you mean {HEADLINE}?" in refusal("train", "upernet_replknet_ade20k")


def test_short_memory_switches_checkpointing_on_and_changes_no_weight(config, monkeypatch):
    from mmext.engine.footprint import Footprint

    roomy = run("train", config, "--work-dir", "roomy")
    monkeypatch.setattr(Footprint, "peak", lambda self, scale, checkpointing: 0 if checkpointing else 2**50)
    tight = run("train", config, "--work-dir", "tight")
    assert [record["cost"]["activation_checkpointing"] for record in (roomy, tight)] == [False, True]
    assert_same_weights("roomy/iter_2.pth", "tight/iter_2.pth")


@pytest.mark.skipif(torch.cuda.is_available(), reason="concerns the host's allocator")
def test_testing_keeps_freed_memory_only_with_room_to_spare(config, monkeypatch):
    run("train", config, "--work-dir", "run")
    monkeypatch.setattr(memory, "peak_memory", lambda: 10)
    for number, (free, flags, calls) in enumerate([(41, [], 1), (39, [], 0), (41, ["--tta"], 0)]):
        monkeypatch.setattr(memory, "free_memory", Mock(return_value=free))
        monkeypatch.setattr(memory, "keep_freed_memory", keep := Mock())
        run("test", config, "run/iter_2.pth", "--work-dir", f"tested{number}", *flags)
        assert keep.call_count == calls


def test_the_dumped_config_of_a_resumed_or_tested_run_repeats_the_run_from_its_start(data):
    torch.save(narrow_backbone("mmext.RepLKNet").state_dict(), "w.pth")
    config = narrow_config(HEADLINE, data)
    for _ in range(2):
        first = run("train", config, "--work-dir", "run", "--pretrained", "w.pth", "--resume")
    run("test", f"run/{config.name}", "run/iter_2.pth", "--work-dir", "tested")
    again = run("train", f"tested/{config.name}", "--work-dir", "again")
    assert again["pretrained"] == first["pretrained"]
    assert_same_weights("run/iter_2.pth", "again/iter_2.pth")


def test_a_config_inside_the_work_directory_is_left_alone(config):
    text = config.read_text()
    options = "default_hooks.memory=None", "train_cfg.max_epochs=1", "val_dataloader.persistent_workers=True"
    assert run("train", config, "--work-dir", ".", "--cfg-options", *options)["protocol"]["samples_seen"] == 6
    assert config.read_text() == text
