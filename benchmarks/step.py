"""A float32 training step through `mmext train` beside the stock stack's: python -m benchmarks.step [CONFIG...].

Each side runs in its own process on the same generated images, with activation checkpointing off. The time is the
fastest step after the first, as the run's own log gives it, data loading and optimiser included.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import print_header, print_row
from mmext.data import Coco
from mmext.data.generated import write_ade20k, write_coco

STEPS = 3
CONFIGS = [f"upernet_{name}_ade20k" for name in ("replknet31b", "convnext_tiny", "cvt13", "mscn_r50")]
CONFIGS += [f"mask_rcnn_{name}_coco" for name in ("replknet31b", "convnext_tiny")]
ONE_SIZE = "from mmext.engine.compose import use_scales\nuse_scales(_base_, short_sides=[800])\n"
TIMING_ONLY = ["val_dataloader=None", "val_cfg=None", "val_evaluator=None", "default_hooks.checkpoint=None"]
TIMING_ONLY += ["default_hooks.logger.interval=1", "log_processor.window_size=1"]


def step_seconds(work_dir: Path, *command: object) -> float:
    subprocess.run([sys.executable, "-m", *map(str, command)], check=True, stdout=subprocess.DEVNULL)
    (scalars,) = work_dir.rglob("scalars.json")
    return min(json.loads(line)["time"] for line in scalars.read_text().splitlines()[1:])


def compare(name: str, folder: Path) -> None:
    config, data, stock_dir, our_dir = (folder / part for part in ("config.py", "data", "stock", "ours"))
    if name.startswith("upernet"):
        batch, what = 2, "two 512x512 crops"
        config.write_text(f"_base_ = 'mmext::{name}.py'\n")
        write_ade20k(data, "training", 8, size=(683, 512))
    else:
        batch, what = 1, "one 1333x800 image"
        config.write_text(f"_base_ = 'mmext::{name}.py'\n{ONE_SIZE}")
        write_coco(data, "train2017", 8, Coco.METAINFO["classes"], size=(640, 384))
    stock = step_seconds(stock_dir, "benchmarks.stock", config, data, stock_dir, STEPS, batch)
    flags = [
        "--data-root",
        data,
        "--work-dir",
        our_dir,
        "--iters",
        STEPS,
        "--batch-size",
        batch,
        "--pretrained",
        "none",
    ]
    ours = step_seconds(our_dir, "mmext", "train", config, *flags, "--cfg-options", *TIMING_ONLY)
    if json.loads((our_dir / "result.json").read_text())["cost"]["activation_checkpointing"]:
        raise SystemExit(f"{name}: memory is too short for a fair comparison")
    print_row(name, what, f"{stock:.1f}", f"{ours:.1f}", f"{stock / ours:.2f}x")


def main() -> None:
    print_header("Config", "Input", "Stock, s", "mmext, s", "Ratio")
    for name in sys.argv[1:] or CONFIGS:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder))


if __name__ == "__main__":
    main()
