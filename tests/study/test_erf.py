import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmext.study.receptive_field import Field
from tests.helpers import call, narrow_config, refusal, run

BOX = """
import torch
from mmext.backbones import Backbone
from mmext.registry import MODELS

@MODELS.register_module(force=True)
class Box(Backbone):
    widths, output_norms = (3, 3, 3, 3), ("norm",)

    def __init__(self, init_cfg=None):
        super().__init__(init_cfg)
        self.norm = torch.nn.GroupNorm(1, 3)  # would spread the gradient over the whole image

    def forward(self, x):
        return (self.norm(10 + torch.nn.functional.avg_pool2d(x, 21, 1, 10)),) * 4

backbone = dict(model=dict(type="mmext.Box"), segmentation=dict(lr=1, weight_decay=0), detection=dict())
"""


def test_shares_are_those_of_the_least_central_squares():
    scores = np.random.default_rng(0).random((64, 64)) * np.hanning(64) ** 4 * np.hanning(64)[:, None] ** 8
    for percentage, share in Field("", "", scores, 1).shares().items():
        squares = (scores[32 - r : 33 + r, 32 - r : 33 + r] for r in range(32))
        least = next(square for square in squares if square.sum() > percentage / 100 * scores.sum())
        assert share == pytest.approx(100 * least.size / scores.size)
    assert Field("", "", np.ones((64, 64)), 1).shares()[99] == 100


def test_a_known_field_beside_a_trained_one(data):
    Path("$box^^$.py").write_text(BOX)  # no valid formula, so the picture must take it as text
    record = run("train", narrow_config("upernet_replknet31b_ade20k", data), "--work-dir", "lr=1")
    images = ("--images", data / "ade20k" / "images", "--size", 100, "--count", 2)
    status, out, err = call("erf", "$box^^$.py=none", record["checkpoint"]["path"], *images, "--json")
    assert status == 0, err
    box, trained = json.loads(out.splitlines()[-1])
    assert box["shares"] == pytest.approx({"20": 1.21, "30": 1.69, "50": 2.25, "99": 4.41})  # sides 11, 13, 15, 21
    assert trained["backbone"] == "replknet31b" and trained["shares"]["99"] > 20
    assert Image.open("erf.png").width > 1000 and "over 2 images" in out
    assert "nothing is overwritten" in refusal("erf", "cvt13=none", *images)


def test_mistakes(data):
    images = ("--images", data / "ade20k" / "images")
    assert "mscn_r50=WEIGHTS" in refusal("erf", "mscn_r50", *images)
    assert "no backbone called" in refusal("erf", "nothing", *images)
    assert "must be a picture" in refusal("erf", "cvt13=none", *images, "--out", "erf.pgf")
    assert "no image at" in refusal("erf", "cvt13=none", "--images", ".")
