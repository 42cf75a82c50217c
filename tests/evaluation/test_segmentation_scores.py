import shutil

import numpy as np
import pytest
import torch
from mmseg.evaluation import IoUMetric
from PIL import Image

from mmext.data import ADE20K
from mmext.data.generated import save_image
from tests.helpers import refusal, scores

CONFIG = "upernet_replknet31b_ade20k"


def assert_equals_mmseg(root, folder):
    rng, stock, areas = np.random.default_rng(0), IoUMetric, []
    for record in ADE20K(data_root=root, split="validation").records():
        truth = np.asarray(Image.open(record["seg_map_path"]))
        predicted = np.where(rng.random(truth.shape) < 0.2, rng.integers(1, 9, truth.shape), np.roll(truth, 5, 1))
        predicted = predicted.clip(min=1).astype(np.uint8)
        save_image(predicted, folder / record["seg_map_path"].rpartition("/")[2])
        areas.append(stock.intersect_and_union(torch.tensor(predicted - 1), torch.tensor(truth - 1), 150, 255))
    expected = stock.total_area_to_metrics(*(torch.stack(area).double().sum(0) for area in zip(*areas, strict=True)))
    means = {name: 100 * np.nanmean(expected[name.removeprefix("m")]) for name in ("mIoU", "mAcc", "aAcc")}
    assert scores(CONFIG, root, folder) == pytest.approx(means, abs=1e-9)


def test_scores_equal_mmsegs(data, tmp_path):
    assert_equals_mmseg(data / "ade20k", tmp_path)


def test_scores_equal_mmsegs_on_real_labels(real_data, tmp_path):
    assert_equals_mmseg(real_data / "ADEChallengeData2016", tmp_path)


def test_the_labels_alone_suffice_and_score_100(data, tmp_path):
    shutil.copytree(data / "ade20k" / "annotations", tmp_path / "annotations")
    assert scores(CONFIG, tmp_path, "annotations/validation") == {"mIoU": 100, "mAcc": 100, "aAcc": 100}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "no PNG for validation_0000"),
        (lambda path: shutil.copy(path, path.with_name("stranger.png")), "stranger, outside split"),
        (lambda path: Image.new("L", (5, 5), 1).save(path), "is 5x5"),
        (lambda path: [save_image(np.asarray(Image.open(p)) - 1, p) for p in path.parent.iterdir()], "from 0"),
    ],
)
def test_predictions_that_do_not_match_are_refused(data, tmp_path, damage, message):
    shutil.copytree(data / "ade20k" / "annotations" / "validation", "found")
    damage(tmp_path / "found" / "validation_0000.png")
    assert message in refusal("score", CONFIG, "found", "--data-root", data / "ade20k")


def test_cityscapes_scores_equal_the_official_scripts(data, tmp_path, monkeypatch):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official

    masks = sorted((data / "cityscapes" / "gtFine" / "val").rglob("*labelIds.png"))
    found = [tmp_path / "found" / mask.name.replace("gtFine_labelIds", "leftImg8bit") for mask in masks]
    for mask, path in zip(masks, found, strict=True):
        shifted = np.roll(np.asarray(Image.open(mask)), (5, 7), (0, 1))  # predicts some void, too
        shifted[:, :50][shifted[:, :50] == 26] = 27  # cars as trucks: the same category
        save_image(shifted, path)
    ours = scores("upernet_cvt13_cityscapes", data / "cityscapes", "found")
    monkeypatch.setattr(np, "in1d", np.isin, raising=False)
    monkeypatch.setattr(official.args, "JSONOutput", False)
    expected = official.evaluateImgLists(list(map(str, found)), list(map(str, masks)), official.args)
    names = {"mIoU": "Classes", "class_IoU": "Classes", "category_IoU": "Categories"}
    names |= {"class_iIoU": "InstClasses", "category_iIoU": "InstCategories"}
    assert {k: ours[k] for k in names} == pytest.approx(
        {k: 100 * expected[f"averageScore{v}"] for k, v in names.items()}
    )
    assert 0 < ours["class_IoU"] < ours["category_IoU"] < 100
