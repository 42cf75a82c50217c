import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.registry import MODELS, init_default_scope

from mmext.engine.arithmetic import multiply_accumulates, quoted_size
from mmext.engine.config import configure_testing, read_config
from mmext.engine.definition import strip_fast_paths
from mmext.engine.flags import Flags
from tests.helpers import ROOT, call, narrow_config, refusal, relative_error

OWN_BACKBONE = """
import torch
from mmext.backbones import Backbone
from mmext.ops import depthwise_conv2d
from mmext.registry import MODELS

@MODELS.register_module(force=True)
class Attentive(Backbone):
    widths = (8, 8, 8, 8)

    def __init__(self, init_cfg=None):
        super().__init__(init_cfg)
        self.stem, self.kernel = torch.nn.Conv2d(3, 8, 4, 4), torch.nn.Parameter(torch.randn(8, 1, 5, 5))
        self.rate = {rate}

    def forward(self, x):
        x = depthwise_conv2d(self.stem(x), self.kernel, method="fft")
        tokens = x.flatten(2).mT[None].contiguous()
        x = torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens).mT.reshape(x.shape)
        return tuple(x[..., ::step, ::step] for step in (1, 2, 4, 8))

backbone = dict(model=dict(type="mmext.Attentive"), segmentation=dict(lr=1, weight_decay=0), detection=dict())
"""


def profiled(*arguments):
    status, out, err = call("profile", *arguments, "--json")
    assert status == 0, err
    return json.loads(out.splitlines()[-1])


@pytest.mark.parametrize(
    ("name", "size", "published"),
    [
        ("upernet_convnext_tiny_ade20k", [2048, 512], 939),
        ("upernet_replknet31b_ade20k", [2048, 512], 1170),
        ("upernet_replknet31b_cityscapes", [2048, 1024], 2315),
        ("replknet31b_22k_upernet_ade20k", [2560, 640], 1829),
        ("replknet31b_1k_fcos_coco", [1280, 800], 437),
        ("mask_rcnn_convnext_tiny_coco", [1280, 800], 262),
        ("cascade_mask_rcnn_convnext_tiny_coco", [1280, 800], 741),
    ],
)
def test_counts_meet_the_papers_and_draw_nothing(name, size, published):
    before = torch.get_rng_state()
    counts = multiply_accumulates(read_config(name))
    assert counts["input_size"] == size
    assert counts["backbone"] + counts["head"] == counts["total"] == pytest.approx(published * 1e9, rel=0.01)
    assert (counts.get("proposals"), counts.get("masks")) == ((1000, 100) if "rcnn" in name else (None, None))
    assert torch.equal(before, torch.get_rng_state())


def test_the_size_follows_ones_own_data_and_not_tta():
    cfg = read_config("upernet_convnext_tiny_camvid")
    configure_testing(cfg, Flags("", tta=True))
    assert quoted_size(cfg) == [480, 360]


@pytest.mark.parametrize("rate", ["0.1", "torch.rand(()).item()"], ids=["shapes alone", "reads a value"])
def test_attention_and_the_depthwise_operator_count_in_ones_own_backbone(rate):
    Path("own.py").write_text(OWN_BACKBONE.format(rate=rate))
    cfg = read_config("upernet_convnext_tiny_ade20k")
    configure_testing(cfg, Flags("", backbone="own.py", cfg_options={"model.decode_head.channels": 8}))
    before, pixels = torch.get_rng_state(), 16 * 8
    assert multiply_accumulates(cfg, (64, 32))["backbone"] == pixels * 8 * (3 * 4 * 4 + 5 * 5 + 2 * pixels)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("backbone", ["replknet31b", "convnext_tiny", "cvt13", "mscn_r50"])
@torch.no_grad()
def test_the_model_as_defined_is_the_same_function(backbone, data):
    init_default_scope("mmseg")
    model = MODELS.build(read_config(narrow_config(f"upernet_{backbone}_ade20k", data)).model).eval()
    images = torch.randn(1, 3, 70, 90)
    fast = model(images)
    strip_fast_paths(model)
    assert relative_error(model(images), fast) < 1e-5
    assert {type(module).__module__.split(".")[0] for module in model.decode_head.modules()} == {
        "mmseg",
        "mmcv",
        "torch",
    }


@pytest.mark.parametrize("name", ["upernet_replknet31b_cityscapes", "mask_rcnn_mscn_r50_coco"])
def test_profile_measures_both_parts_without_data_or_weights(name):
    config = narrow_config(name, Path("absent"))
    small, large = (profiled(config, "--size", size, "--runs", 1) for size in ("64x64", "256x256"))
    assert large["input_size"] == [256, 256] and large.get("detections") == (5 if "rcnn" in name else None)
    assert large["multiply_accumulates"]["backbone"] == 16 * small["multiply_accumulates"]["backbone"]
    for part in ("backbone", "head", "total"):
        assert large["latency_seconds"][part] > 0
        assert large["peak_memory_bytes"][part] > small["peak_memory_bytes"][part] > 3 * small["parameters"][part]
    assert large["peak_memory_bytes"]["backbone"] > 4 * 4 * 128 * 128  # the first convolution's output


def test_the_table_and_a_pretraining_config():
    _, out, _ = call("profile", "mask_rcnn_convnext_tiny_coco", "--runs", 0)
    rows = [line.split()[-1] for line in out.splitlines()]
    assert rows[:4] == ["1280x800", "Total", "48.1", "261.9"] and "1000 proposals" in out and "Latency" not in out
    assert "pretraining config" in refusal("profile", "pretrain_mscn_r50")


def test_the_script_does_not_hide_the_standard_librarys_profile():
    code = "import cProfile, profile; cProfile.run('1'); print(profile.Profile.__module__)"
    shadowed = subprocess.run([sys.executable, "-Bc", code], cwd=ROOT / "tools", capture_output=True, text=True)
    assert shadowed.stdout.endswith("profile\n"), shadowed.stderr
    script = subprocess.run([sys.executable, ROOT / "tools" / "profile.py", "-h"], capture_output=True, text=True)
    assert "--runs" in script.stdout
