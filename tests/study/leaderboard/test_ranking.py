import json
import re
import shutil
import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mmext.study.leaderboard.pretraining import named_data
from mmext.study.leaderboard.ranking import Sample, places, student_t
from tests.helpers import call, refusal
from tests.study.leaderboard.records import cost, leaderboard, record, spreadsheet

SLIDING = {"test_mode": "slide", "test_settings": {"mode": "slide", "crop_size": [512, 512], "stride": [341, 341]}}


def test_seeds_merge_and_gaps_within_their_noise_are_ties():
    scores = {"a": [45.0, 45.4, 45.2], "b": [45.1, 45.6, 45.3], "c": [43.0, 43.3]}
    for name, seeds in scores.items():
        for seed, score in enumerate(seeds):
            record(f"{name}{seed}", name, score, seed)
    out, rows = leaderboard()
    assert [(row["backbone"], row["rank"], row["tied"]) for row in rows] == [
        ("b", "1", "True"),
        ("a", "1", "True"),
        ("c", "3", "False"),
    ]
    for row in rows:
        seeds = scores[row["backbone"]]
        assert float(row["mIoU"]) == pytest.approx(statistics.mean(seeds))
        assert float(row["mIoU_std"]) == pytest.approx(statistics.stdev(seeds))
    assert re.search(r"1=  a +ImageNet-1K +45.20 ± 0.20 +3", out)


def test_single_seeds_claim_no_spread_and_no_small_gap():
    for name, score in (("a", 45.0), ("b", 45.1), ("c", 47.0)):
        record(name, name, score)
    out, rows = leaderboard()
    assert [(row["rank"], row["mIoU_std"]) for row in rows] == [("1", ""), ("2", ""), ("2", "")]
    assert "assumed spread" in out
    for name, score in (("a", 45.0), ("b", 45.1), ("c", 47.0)):
        record(name, name, score, protocol={"eval_size": 24})
    assert [row["rank"] for row in leaderboard()[1]] == ["1"] * 3


def test_the_t_quantile_is_scipys():
    assert [student_t(n) for n in range(1, 200)] == pytest.approx(stats.t.ppf(0.975, range(1, 200)), rel=1e-3)


@given(st.lists(st.lists(st.integers(400, 420), min_size=2, max_size=4), min_size=2, max_size=2))
def test_no_gap_is_called_that_students_test_would_not_call(pair):
    first, second = places([Sample.of(seeds) for seeds in pair])
    if not first.tied and any(len(set(seeds)) > 1 for seeds in pair):
        test = stats.ttest_ind_from_stats(*(v for s in map(Sample.of, pair) for v in (s.mean, s.spread, s.count)))
        assert test.pvalue < 0.0501 and (first.rank < second.rank) == (test.statistic > 0)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"protocol": {"steps": 100}}, "steps 100 against 160,000"),
        ({"protocol": {"bn_batch": 2}}, "batch norm's batch 2 against 16"),
        ({"protocol": {"micro_batch": 2, "bn_batch": None}}, "micro batch 2 against none"),
        ({"protocol": {"eval_size": 50}}, "eval size 50 against 2,000"),
        ({"protocol": {"eval_digest": "f00d"}}, "fingerprint of the scored images"),
        ({"protocol": SLIDING}, "test mode slide against whole"),
        ({"recipe": {"model.decode_head.channels": 256}}, "model.decode_head.channels 256"),
        ({"recipe": {"train_cfg.max_iters": 320_000}}, "train_cfg.max_iters 320,000"),
        ({"recipe": {"optim_wrapper.optimizer.type": "SGD"}}, "SGD against AdamW"),
        ({"hooks": {"custom_hooks.0.type": "EMAHook"}}, "EMAHook"),
        ({"test_recipe": {"test.evaluator.type": "IoUMetric"}}, "IoUMetric"),
        ({"generated_data": True}, ""),
        ({"head": "fcn"}, ""),
    ],
)
def test_another_protocol_is_neither_merged_nor_ranked_with_the_rest(change, named):
    record("a0"), record("b", "other"), record("z", score=50.0, seed=1, **change)
    _, rows = leaderboard()
    (odd,) = [row for row in rows if row["mIoU"] == "50.0"]
    assert [row["seeds"] for row in rows] == ["1"] * 3
    assert [row["table"] for row in rows].count(odd["table"]) == 1 and named in odd["set_apart_by"]


@pytest.mark.parametrize(
    ("change", "column", "named"),
    [
        ({"recipe": {"optim_wrapper.optimizer.lr": 2e-4}}, "variant", "lr 0.0002"),
        ({"recipe": {"model.backbone.depths": [1, 1, 1, 1]}}, "variant", "depths (1, 1, 1, 1)"),
        ({"precision": "bfloat16"}, "variant", "bfloat16"),
        ({"input": {"high_pass": {"sigma": 5.0}}}, "variant", "sigma 5.0"),
        ({"pretrained": {"source": "convnext_tiny_1k_224.pth", "sha256": "b" * 64}}, "variant", "weights bbbbbbbb"),
        ({"pretrained": {"source": "convnext_tiny_22k_224.pth", "sha256": "b" * 64}}, "pretraining", "ImageNet-22K"),
        ({"pretrained": None}, "pretraining", "none"),
    ],
)
def test_a_backbones_own_settings_make_another_row_of_the_same_table(change, column, named):
    record("a"), record("b", score=50.0, seed=1, **change)
    _, (odd, usual) = leaderboard()
    assert odd["table"] == usual["table"] and odd[column] == named != usual[column]


def test_what_cannot_change_a_score_sets_nothing_apart():
    record("a")
    record(
        "moved", seed=1, pretrained={"source": "/elsewhere/weights.pth", "sha256": "a" * 64}, cost=cost(939, 5, "CPU")
    )
    record("restated", seed=2, recipe={"micro_batch": 16, "model.test_cfg.mode": "slide"})
    record("without_batch_norm", "other", protocol={"bn_batch": None})
    _, rows = leaderboard()
    assert len({row["table"] for row in rows}) == 1
    assert sorted((row["seeds"], row["train_images_per_second"]) for row in rows) == [("1", "30.0"), ("3", "30.0")]


def test_no_run_counts_twice():
    record("a"), record("b", seed=1, score=44.0)
    record("b_again", seed=1, score=46.0, created="2031-01-01T00:00:00+00:00")
    shutil.copytree("runs/a", "copy")
    Path("runs/a/circle").symlink_to("..")
    out, (row,) = leaderboard("runs", "runs/a", "runs/a/result.json", Path("runs").absolute(), "copy")
    assert (row["seeds"], row["mIoU"]) == ("2", "45.5")
    assert out.count("is left out") == 2 and "runs/b/result.json is left out: it repeats runs/b_again" in out


def test_weights_of_unknown_training_are_shown_but_neither_merged_nor_ranked():
    for name in "ab":
        unknown = {"pretrained": {"source": "unknown"}, "checkpoint": {"path": f"/w/{name}.pth", "sha256": name}}
        record(name, seed=None, protocol={"global_batch": None, "steps": None}, **unknown)
    out, rows = leaderboard()
    assert [(row["rank"], row["gap"], row["weights"]) for row in rows] == [("", "", "a.pth"), ("", "", "b.pth")]
    assert "Not ranked" in out


def test_the_rank_across_tasks_rewards_no_absence_and_no_generated_data():
    scores = {
        "ADE20K": dict(a=40, b=45, c=50, d=60),
        "Cityscapes": dict(a=70, b=80, c=75),
        "VOC12": dict(a=9, b=8, c=7),
    }
    for dataset, by_backbone in scores.items():
        for name, score in by_backbone.items():
            record(dataset + name, name, score, dataset=dataset, recipe={"model.backbone.drop_path_rate": len(dataset)})
            record(f"generated{dataset}{name}", name, 80 if name == "a" else 1, dataset=dataset, generated_data=True)
    real, generated = re.findall(r"Across tasks.*?---\n(.*?)\n\n", leaderboard()[0], re.DOTALL)
    assert [line.split()[:4] for line in real.splitlines()] == [
        ["1", "b", "ImageNet-1K", "1.67"],
        ["2", "c", "ImageNet-1K", "2.00"],
        ["3", "a", "ImageNet-1K", "2.33"],
        ["\N{EN DASH}", "d", "ImageNet-1K", "\N{EN DASH}"],
    ]
    assert generated.split()[:4] == ["1", "a", "ImageNet-1K", "1.00"]


@pytest.mark.parametrize(
    ("change", "quoted", "gap"),
    [
        ({}, "46.0", -1.0),
        ({"backbone": "timm/convnext_tiny.fb_in1k"}, "46.0", -1.0),
        ({"protocol": SLIDING | {"test_mode": "slide+tta"}}, "46.7", -1.7),
        ({"protocol": {}}, "46.0", None),  # the common protocol tests on whole images
        ({"protocol": SLIDING | {"steps": 1000}}, "46.0", None),
        ({"protocol": SLIDING | {"eval_size": 20}}, "46.0", None),
        ({"protocol": SLIDING | {"bn_batch": 2}}, "46.0", None),
        ({"cost": {"parameters": 30e6}}, "46.0", None),
        ({"backbone": "replknet31b", "protocol": {}, "cost": {"parameters": 113.4e6}}, "49.9", None),  # half the images
        (
            {
                "backbone": "replknet31b",
                "protocol": {"steps": 40_000, "global_batch": 128, "bn_batch": 128},
                "cost": {"parameters": 113.4e6},
            },
            "49.9",
            -4.9,
        ),
        ({"pretrained": None}, "", None),
        ({"generated_data": True}, "", None),
    ],
)
def test_a_published_score_has_a_gap_only_under_its_own_protocol(change, quoted, gap):
    record("a", **{"protocol": SLIDING} | change)
    out, (row,) = leaderboard()
    assert (row["quoted"], float(row["gap"]) if row["gap"] else None) == (quoted, pytest.approx(gap))
    assert ("Quoted mIoU" in out and "arXiv" in out) == bool(quoted)
    assert ("differs in" in out) == (bool(quoted) and gap is None)


def test_a_schedule_in_epochs_meets_its_published_score():
    protocol = {"steps": 263_849, "train_size": 117_266, "eval_size": 5000, "test_scale": [1333, 800], "bn_batch": None}
    metrics = {"box_AP": 46.0, "mask_AP": 41.0}
    record("a", head="mask_rcnn", dataset="COCO", protocol=protocol, metrics=metrics, cost={"parameters": 48.1e6})
    _, (row,) = leaderboard()
    assert float(row["gap"]) == pytest.approx(-0.2) and "2201.03545" in row["quoted_source"]


def test_with_no_runs_it_shows_the_published_table():
    status, out, _ = call("leaderboard", "--out", "out")
    assert status == 0 and re.search(r"RepLKNet-31B +ImageNet-1K +160k +512x512 +49.9 +50.6 +112 +1170 +arXiv", out)
    assert all(row["kind"] == "quoted" and row["source"] for row in spreadsheet())
    for suffix in ("md", "tex", "html"):
        text = Path(f"out/leaderboard.{suffix}").read_text("utf-8")
        assert text.count("Quoted from the sources named") == out.count("(quoted)") > 1


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("replknet-31B_3rdparty_in1k_20221118-fd08e268.pth", "ImageNet-1K"),
        ("RepLKNet-31L_ImageNet-22K.pth", "ImageNet-22K"),
        ("RepLKNet-XL_MegData73M_pretrain.pth", "MegData73M"),
        ("convnext_base_22k_1k_384.pth", "ImageNet-22K, then ImageNet-1K"),
        ("swin_base_patch4_window7_224_22k.pth", "ImageNet-22K"),
        ("microsoft/cvt-13", "ImageNet-1K"),
        ("microsoft/cvt-w24-384-22k", "ImageNet-22K, then ImageNet-1K"),
        ("timm/resnet50.tv_in1k", "ImageNet-1K"),
        ("timm/convnext_tiny.fb_in22k_ft_in1k", "ImageNet-22K, then ImageNet-1K"),
        ("timm/convnext_base.clip_laion2b_augreg_ft_in1k", "LAION, then ImageNet-1K"),
        ("timm/some_net.web9b_ft_in1k", "unstated data, then ImageNet-1K"),
        ("swin_base_patch4_window7_224_22kto1k.pth", "ImageNet-22K, then ImageNet-1K"),
        ("upernet_swin_base_512x512_160k_ade20k_pretrain_224x224_22K.pth", "ImageNet-22K, then ADE20K"),
        ("iter_1k.pth", "not stated"),
        ("main1k.pth", "not stated"),
    ],
)
def test_pretraining_data_is_read_from_the_name_of_the_weights(name, data):
    assert named_data(name) == data


def test_a_damaged_record_is_named_and_the_rest_still_show():
    good = record("good")
    good.write_bytes(b"\xef\xbb\xbf" + good.read_bytes())  # as Notepad saves it
    whole = json.loads(good.read_bytes())
    for index, text in enumerate([good.read_text()[:200], "", "[]", "{}", "\0\xff", "[" * 100_000]):
        record(f"bad{index}").write_text(text)
    changes = [
        {"schema": 2},
        {"backbone": None},
        {"protocol": {}},
        {"protocol": whole["protocol"] | {"steps": "many"}},
        *({"metrics": {"mIoU": value}} for value in ("45", float("nan"), 4500, None, True)),
        {"per_class": {"IoU": [1]}},
        {"cost": {"parameters": float("inf")}},
        {"recipe": {"a": {"b": 1}}},
        {"curve": {"loss": {"steps": [1], "values": []}}},
        {"curve": {"loss": {"steps": [1], "values": [float("nan")]}}},
    ]
    for index, change in enumerate(changes):
        record(f"odd{index}").write_text(json.dumps(whole | {"seed": 1} | change))
    out, (row,) = leaderboard()
    assert row["source"] == str(good)
    for text in (out, *(Path(f"out/leaderboard.{suffix}").read_text("utf-8") for suffix in ("md", "tex", "html"))):
        assert set(re.findall(r"(runs/\w+/result.json) is left out", text)) == {
            str(path) for path in Path("runs").glob("*/result.json") if path != good
        }


def test_mistaken_paths_are_named():
    record("a")
    assert "rnus does not exist" in refusal("leaderboard", "runs", "rnus")
    assert "Cannot write to runs/a/result.json" in refusal("leaderboard", "runs", "--out", "runs/a/result.json")
    Path("empty").mkdir()
    assert "empty holds no run" in leaderboard("runs", "empty")[0]


def test_the_difference_by_class_between_two_runs():
    record("a", score=40.0), record("b", score=42.5, protocol={"steps": 5})
    status, out, _ = call("leaderboard", "--by-class", "runs/a", "runs/b")
    assert status == 0 and re.search(r"sky +60.00 +60.00 +\+0.00\nwall +50.00 +52.50 +-2.50\n", out)
    assert "steps 160,000 against 5" in out and "flag" not in out
    record("c", per_class={"IoU": {"road": 1.0}})
    assert "other classes" in refusal("leaderboard", "--by-class", "runs/a", "runs/c")
    assert "holds 3 runs" in refusal("leaderboard", "--by-class", "runs", "runs/c")
    assert "two runs, not 1" in refusal("leaderboard", "--by-class", "runs/a")
