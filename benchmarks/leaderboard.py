"""Time `mmext leaderboard`, from the start of its process, on records of full size with made-up scores."""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import best_seconds, print_row
from mmext.engine.config import read_config
from mmext.engine.recipe import flattened, recipe_of

# Each task's config, data set, score, that score's name by class, and number of classes.
TASKS = [
    ("upernet_convnext_tiny_ade20k", "ADE20K", "mIoU", "IoU", 150),
    ("upernet_convnext_tiny_cityscapes", "Cityscapes", "mIoU", "IoU", 19),
    ("mask_rcnn_convnext_tiny_coco", "COCO", "box_AP", "box_AP", 80),
    ("faster_rcnn_convnext_tiny_voc", "VOC", "voc_AP", "voc_AP", 20),
]
# Backbones, tasks and seeds. The last is the worst case: every record is a row, and all are in one table.
STUDIES = [(4, 2, 1), (50, 4, 5), (1000, 1, 1)]


def write_study(folder: Path, backbones: int, tasks: int, seeds: int) -> None:
    draw = random.Random(0).uniform
    for name, dataset, metric, by_class, classes in TASKS[:tasks]:
        cfg = read_config(name)
        shared = {
            "schema": 1,
            "head": cfg.head,
            "dataset": dataset,
            "protocol": {"global_batch": 16, "steps": 100_000, "test_mode": "whole", "eval_size": 2000},
            "pretrained": {"source": "net_in1k.pth", "sha256": "0" * 64},
            "recipe": recipe_of(cfg),
            "test_recipe": dict(flattened(cfg.test_dataloader.dataset, "test.dataset")),
        }
        for backbone in range(backbones):
            level, size = draw(30, 50), draw(1, 10)
            cost = {"parameters": size * 3e7, "images_per_second": 100 / size, "hardware": "8 x GPU"}
            cost["multiply_accumulates"] = {"input_size": [2048, 512], "total": size * 2e11}
            for seed in range(seeds):
                scores = [{f"class {index}": draw(0, 90) for index in range(classes)} for _ in range(2)]
                losses = [round(draw(1, 1.1) / step**0.3, 5) for step in range(1, 101)]
                record = shared | {
                    "backbone": f"net{backbone}",
                    "seed": seed,
                    "metrics": {metric: level + draw(-0.3, 0.3)},
                    "per_class": dict(zip((by_class, "other"), scores, strict=True)),
                    "cost": cost,
                    "curve": {"loss": {"steps": list(range(1000, 100_001, 1000)), "values": losses}},
                }
                run = folder / f"{name}_{backbone}_{seed}"
                (run / "20300101_000000" / "vis_data").mkdir(parents=True)
                (run / "result.json").write_text(json.dumps(record, indent=2))


def main() -> None:
    print_row("Backbones x tasks x seeds", "Records", "Their MB", "Seconds", "Page, MB")
    print_row(*["---"] * 5)
    for study in STUDIES:
        with tempfile.TemporaryDirectory() as folder:
            write_study(Path(folder, "runs"), *study)
            command = [sys.executable, "-m", "mmext", "leaderboard", f"{folder}/runs", "--out", folder]
            (seconds,) = best_seconds([lambda c=command: subprocess.run(c, check=True, capture_output=True)], 2)
            sizes = [path.stat().st_size for path in Path(folder).glob("runs/*/result.json")]
            page = Path(folder, "leaderboard.html").read_text("utf-8")
            assert f"{len(sizes)} measured runs" in page
            figures = f"{sum(sizes) / 1e6:.1f}", f"{seconds:.2f}", f"{len(page) / 1e6:.1f}"
            print_row(" x ".join(map(str, study)), len(sizes), *figures)


if __name__ == "__main__":
    main()
