"""`mmext train` and `mmext test` beside the stock stack: python -m benchmarks.step [--test] [--amp] [CONFIG...].

Each side runs in its own process on the same generated images, with activation checkpointing off.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from cityscapesscripts.helpers.labels import labels as cityscapes_labels
from mmengine.registry import MODELS, DefaultScope
from PIL import Image

from benchmarks.timing import print_header, print_row
from mmext.data import Coco
from mmext.data.generated import save_image, write_ade20k, write_cityscapes, write_coco
from mmext.engine.config import read_config

UPERNETS = [f"upernet_{name}_ade20k" for name in ("replknet31b", "convnext_tiny", "cvt13", "mscn_r50")]
MASK_RCNNS = [f"mask_rcnn_{name}_coco" for name in ("replknet31b", "convnext_tiny")]
# Other shapes and heads: 769x769 crops, sliding windows, boxes alone and three stages.
OTHER_STEPS = ["upernet_convnext_tiny_cityscapes", "faster_rcnn_cvt13_coco", "cascade_mask_rcnn_mscn_r50_coco"]
OTHER_TESTS = [OTHER_STEPS[0], "papers/convnext_tiny_1k_upernet_ade20k", "faster_rcnn_convnext_tiny_coco"]
METERED = "custom_imports = dict(imports=['benchmarks.meter'])\ncustom_hooks = [dict(type='Meter')]\n"
ONE_SIZE = "from mmext.engine.compose import use_scales\nuse_scales(_base_, short_sides=[800])\n"
TIMING_ONLY = ["val_dataloader=None", "val_cfg=None", "val_evaluator=None", "default_hooks.checkpoint=None"]
TEST_IMAGES = 5


def _measure(folder: Path, side: str, *command: object) -> dict:
    command = (sys.executable, "-m", *command, "--data-root", folder / "data", "--work-dir", folder / side)
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    for record in (folder / side).rglob("result.json"):
        if json.loads(record.read_text())["cost"].get("activation_checkpointing"):
            raise SystemExit("Memory is too short for a comparison without activation checkpointing.")
    (meter,) = (folder / side).rglob("meter.json")
    return json.loads(meter.read_text())


def _untrained_checkpoint(config: Path) -> Path:
    cfg, path = read_config(str(config)), config.with_suffix(".pth")
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        torch.save({"state_dict": MODELS.build(cfg.model).state_dict()}, path)
    return path


def _write_training_split(dataset: dict, root: Path, images: int) -> None:
    if dataset["type"] == "mmext.Coco":
        write_coco(root, dataset["split"], images, Coco.METAINFO["classes"], size=(640, 384))
    elif dataset["type"] == "mmext.Cityscapes":
        write_cityscapes(root, dataset["split"], images, size=(2048, 1024))
        train_ids = np.array([label.trainId for label in cityscapes_labels], np.int16).astype(np.uint8)
        for path in list(root.rglob("*_labelIds.png")):  # the stock stack needs converted labels
            save_image(train_ids[np.array(Image.open(path))], Path(str(path).replace("_labelIds", "_labelTrainIds")))
    else:
        write_ade20k(root, dataset["split"], images, size=(683, 512))


def compare(name: str, amp: bool = False, batch: int | None = None, best: bool = False, test: bool = False) -> dict:
    """Return `seconds` and `peak_bytes` for "stock", "mmext" and, if asked, the stock stack at its "best"."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, shipped = Path(temporary), read_config(name)
        dataset, segmentation = shipped.train_dataloader.dataset, shipped.task == "segmentation"
        config, batch = folder / "config.py", batch or (2 if segmentation else 1)
        config.write_text(f"_base_ = 'mmext::{name}.py'\n{METERED}{'' if segmentation else ONE_SIZE}")
        _write_training_split(dataset, folder / "data", TEST_IMAGES if test else 4 * batch)
        shared = ["test" if test else "train", config, *["--amp"] * amp]
        if test:
            ours = [_untrained_checkpoint(config), "--cfg-options", f"test_dataloader.dataset.split={dataset.split}"]
        else:
            shared += ["--iters", 12 if torch.cuda.is_available() else 5, "--batch-size", batch]
            ours = ["--pretrained", "none", "--cfg-options", *TIMING_ONLY]
        sides = {"stock": ["benchmarks.stock", *shared], "mmext": ["mmext", *shared, *ours]}
        if best:
            sides["best"] = [*sides["stock"], "--best"]
        return {side: _measure(folder, side, *command) for side, command in sides.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*")
    parser.add_argument("--test", action="store_true", help="time a test image in place of a training step")
    parser.add_argument("--amp", action="store_true", help="bfloat16 on both sides")
    parser.add_argument("--best", action="store_true", help="also the stock stack in channels-last, compiled")
    args = parser.parse_args()
    print_header("Config", "Stock, s", "Stock tuned, s", "mmext, s", "Ratio", "To the faster", "Tensor memory, GiB")
    for name in args.configs or (UPERNETS[:2] + OTHER_TESTS if args.test else UPERNETS + MASK_RCNNS + OTHER_STEPS):
        sides = compare(name, args.amp, best=args.best, test=args.test)
        stock, best, ours = (sides.get(side, {}).get("seconds") for side in ("stock", "best", "mmext"))
        before, after = ((sides[side]["peak_bytes"] or 0) / 2**30 for side in ("stock", "mmext"))
        times = [f"{seconds:.2f}" if seconds else "" for seconds in (stock, best, ours)]
        ratios = [f"{seconds / ours:.2f}x" if seconds else "" for seconds in (stock, best and min(stock, best))]
        print_row(name, *times, *ratios, f"{before:.2f} to {after:.2f}, {after / before:.2f}x" if before else "")


if __name__ == "__main__":
    main()
