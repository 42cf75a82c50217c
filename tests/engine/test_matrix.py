"""Each family under each head trains, is scored, and gets a gradient in every parameter."""

import json
from pathlib import Path

import pytest
import torch

from tests.helpers import narrow_config, run, scores

FAMILIES = ("replknet31b", "cvt13", "convnext_tiny", "mscn_r50")
RECIPES = ("upernet_{}_ade20k", "mask_rcnn_{}_coco", "faster_rcnn_{}_voc", "cascade_mask_rcnn_{}_coco")
CONFIGS = [recipe.format(family) for recipe in RECIPES for family in FAMILIES] + [
    "upernet_cvt13_cityscapes",
    "upernet_convnext_tiny_voc12",
    "faster_rcnn_replknet31b_coco",
    "papers/replknet31b_1k_fcos_coco",
    "papers/moco_faster_rcnn_c4_voc",
    "papers/moco_mask_rcnn_c4_coco",
]


@pytest.mark.parametrize("name", CONFIGS)
def test_trains_and_is_scored(name, data):
    config = narrow_config(name, data, "_base_.model.backbone.pop('drop_path_rate', None)")
    record = run("train", config, "--work-dir", "run")
    headline = {"upernet": "mIoU", "mask_rc": "mask_AP", "cascade": "mask_AP"}.get(record["head"][:7])
    assert 0 <= record["metrics"][headline or ("voc_AP50" if name.endswith("voc") else "box_AP")] <= 100
    assert scores(config, data / name.rpartition("_")[2], f"run/{record['predictions']}") == record["metrics"]

    optimizer = torch.load("run/iter_2.pth", weights_only=True)["optimizer"]
    moments = [state.get("exp_avg", state.get("momentum_buffer")) for state in optimizer["state"].values()]
    assert sum(moment.numel() for moment in moments) == record["cost"]["parameters"]
    assert all(moment.isfinite().all() for moment in moments)


@pytest.mark.parametrize(
    "name", ["upernet_replknet31b_ade20k", "mask_rcnn_cvt13_coco", "papers/replknet31b_1k_fcos_coco"]
)
def test_amp_trains_close_to_float32(name, data):
    losses = []
    for flags in ([], ["--amp"]):
        record = run("train", narrow_config(name, data), "--work-dir", f"run{len(flags)}", "--iters", 1, *flags)
        (scalars,) = Path(f"run{len(flags)}").rglob("scalars.json")
        losses.append(json.loads(scalars.read_text().splitlines()[0])["loss"])
    assert record["precision"] == "bfloat16"
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)
