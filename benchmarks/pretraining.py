"""Does pretraining learn? python -m benchmarks.pretraining DATA WORK_DIR, where DATA holds coco/ and VOCdevkit/.

Cuts out the objects, pretrains a narrow ResNet on those of the training images with MSCN and with SimCLR, and
classifies those of the validation images, for three seeds. Two runs go at once, on a thread each.
"""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from benchmarks.timing import print_row
from mmext.data import Coco, Voc
from mmext.data.generated import save_image

SEEDS, STEPS, BATCH, LEAST_SIDE = (0, 1, 2), 2000, 64, 24
# Labelled crops of a class in a split. Uncapped, half are people, and every encoder scores near that share.
LEAST_EXAMPLES, MOST_EXAMPLES = 10, 25
COCO_NAMES = {"aeroplane": "airplane", "diningtable": "dining table", "motorbike": "motorcycle"}
COCO_NAMES |= {"pottedplant": "potted plant", "sofa": "couch", "tvmonitor": "tv"}
# The recipe's lengths, scaled from 224 pixels to 32, with milder crops and jitter to suit.
SMALL = """
_base_ = "mmext::pretrain_{method}_r50.py"
_base_.train_dataloader.dataset.pipeline[0].update(size=32, area=(0.3, 1.0))
_base_.model.data_preprocessor.update(blur_sigma=(0.1, 0.6), jitter=(0.4, 0.4, 0.4, 0.1))
if _base_.model.data_preprocessor.masks:
    _base_.model.data_preprocessor.masks.cell = 4
model = dict(backbone=dict(widths=(64, 128, 192, 256), depths=(1, 1, 1, 1)), hidden_width=256, embedding_width=64)
param_scheduler = dict(warmup=0.05)
"""


def cut_objects(data: Path, folder: Path) -> None:
    """Write unlabelled/ with every training object, and labelled/ with those of the commoner classes."""
    objects = []
    for split in ("train", "val"):
        coco, voc = (
            Coco(data_root=data / "coco", split=f"{split}2017"),
            Voc(data_root=data / "VOCdevkit", split=f"VOC2012/{split}"),
        )
        for dataset in (coco, voc):
            for record in dataset.records():
                image = Image.open(record["img_path"]).convert("RGB")
                for one in record["instances"]:
                    crop, name = image.crop(one["bbox"]), dataset.classes[one["bbox_label"]]
                    if min(crop.size) >= LEAST_SIDE and not one["ignore_flag"]:
                        objects.append((split, COCO_NAMES.get(name, name), crop.resize((48, 48))))
    counts = Counter(name for split, name, _ in objects if split == "train")
    kept: dict[str, Counter] = {"train": Counter(), "val": Counter()}
    random.Random(0).shuffle(objects)
    for number, (split, name, crop) in enumerate(objects):
        if split == "train":
            save_image(crop, folder / "unlabelled" / f"{number}.bmp")
        if counts[name] >= LEAST_EXAMPLES and kept[split][name] < MOST_EXAMPLES:
            kept[split][name] += 1
            save_image(crop, folder / "labelled" / split / name / f"{number}.bmp")
    print(f"{counts.total()} unlabelled crops; {kept['train'].total()} labelled and {kept['val'].total()} test crops")
    print(f"{len(kept['val'])} classes, the commonest {max(kept['val'].values()) / kept['val'].total():.1%}\n")


def mmext(*arguments: object) -> str:
    command = [sys.executable, "-m", "mmext", *map(str, arguments)]
    return subprocess.check_output(command, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def accuracies(folder: Path, method: str, trained: bool, seed: int) -> dict[str, float]:
    config, run = folder / f"{method}.py", folder / f"{method}_{seed}"
    if trained:
        flags = "--iters", STEPS, "--batch-size", BATCH, "--seed", seed, "--resume"
        mmext("train", config, "--data-root", folder / "unlabelled", "--work-dir", run, *flags)
    source = run / f"iter_{STEPS}.pth" if trained else "none"
    output = mmext("probe", config, source, "--data-root", folder / "labelled", "--seed", seed, "--json")
    return json.loads(output.splitlines()[-1])


def main() -> None:
    data, folder = map(Path, sys.argv[1:])
    cut_objects(data, folder)
    for method in ("mscn", "simclr"):
        (folder / f"{method}.py").write_text(SMALL.format(method=method))
    rows = {"MSCN": ("mscn", True), "SimCLR": ("simclr", True)}
    rows |= {"Untrained, with the filter": ("mscn", False), "Untrained": ("simclr", False)}
    print_row("Encoder", "kNN top-1, by seed", "Linear top-1, by seed")
    with ThreadPoolExecutor(2) as pool:
        jobs = {name: [pool.submit(accuracies, folder, *row, seed) for seed in SEEDS] for name, row in rows.items()}
        for name, results in jobs.items():
            print_row(
                name, *(" / ".join(f"{r.result()[key]:.1f}" for r in results) for key in ("knn_top1", "linear_top1"))
            )


if __name__ == "__main__":
    main()
