"""Records with made-up scores, and the leaderboard's rows as its CSV has them."""

import csv
import io
import json
from pathlib import Path

from tests.helpers import call

HOSTILE = [
    "<script>window.ran=1</script>",
    "</script><img src=x onerror=window.ran=1>",
    "=1+1",
    "a|b",
    "a_b_c",
    "100% {{7*7}} %{x}",
    r"\input{x} $x^2$ #1 ~ & &amp;",
    "[x](y) *z* `w` --",
    '@sum "é", 骨干 α',  # noqa: RUF001
]


def record(name, backbone="convnext_tiny", score=45.0, seed=0, protocol=(), recipe=(), **fields):
    """Write runs/<name>/result.json: UperNet on ADE20K under the common protocol, but for the arguments."""
    content = {
        "schema": 1,
        "created": "2030-01-01T00:00:00+00:00",
        "backbone": backbone,
        "head": "upernet",
        "dataset": "ADE20K",
        "generated_data": False,
        "seed": seed,
        "protocol": {
            "global_batch": 16,
            "bn_batch": 16,
            "micro_batch": None,
            "steps": 160_000,
            "follows_full_schedule": True,
            "train_size": 20_210,
            "input_size": [512, 512],
            "test_mode": "whole",
            "test_scale": [2048, 512],
            "test_settings": {"mode": "whole"},
            "eval_split": "validation",
            "eval_size": 2000,
            **dict(protocol),
        },
        "pretrained": {"source": "https://example.org/convnext_tiny_1k_224.pth", "sha256": "a" * 64},
        "metrics": {"mIoU": score},
        "per_class": {"IoU": {"wall": score + 10, "sky": 60.0, "flag": None}},
        "cost": cost(939),
        "precision": "float32",
        "recipe": {"optim_wrapper.optimizer.type": "AdamW", "optim_wrapper.optimizer.lr": 1e-4, **dict(recipe)},
        "curve": {"loss": {"steps": [1, 2], "values": [2.0, 1.0 + (seed or 0)]}},
    } | fields
    path = Path("runs", str(name), "result.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def cost(gigaflops, speed=30.0, hardware="8 x one GPU"):
    arithmetic = {"input_size": [2048, 512], "total": gigaflops * 1e9}
    return {"parameters": 60e6, "multiply_accumulates": arithmetic, "images_per_second": speed, "hardware": hardware}


def leaderboard(*runs):
    """Return the terminal's text and the rows that are not quoted."""
    status, out, err = call("leaderboard", *(runs or ["runs"]), "--out", "out")
    assert status == 0, err
    return out, [row for row in spreadsheet() if row["kind"] != "quoted"]


def spreadsheet():
    return list(csv.DictReader(io.StringIO(Path("out/leaderboard.csv").read_text("utf-8"))))
