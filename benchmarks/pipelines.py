"""The training pipelines on one core, from files to packed samples: python -m benchmarks.pipelines DATA.

DATA holds ADEChallengeData2016/ and coco/. Cityscapes may not be shared, so mosaics of ADE20K's images and masks
stand in for it, at its size and in its formats. Both sides draw the same random numbers.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine.registry import DATASETS, DefaultScope

from benchmarks.stock import stock_dataset
from benchmarks.timing import best_seconds, print_header, print_row
from mmext.compat.noise import silence_dependencies
from mmext.data import Cityscapes
from mmext.data.generated import save_image
from mmext.data.sampler import seed_host_generators
from mmext.engine.config import read_config

SAMPLES = 48


def write_mosaics(ade20k: Path, root: Path, count: int = 6) -> None:
    images = sorted((ade20k / "images" / "training").glob("*.jpg"))

    def mosaic(paths: list[Path], flag: int) -> np.ndarray:
        tiles = [cv2.resize(cv2.imread(str(path), flag), (512, 512), interpolation=cv2.INTER_NEAREST) for path in paths]
        return np.vstack([np.hstack(tiles[:4]), np.hstack(tiles[4:])])

    for index in range(count):
        paths = [images[(8 * index + offset) % len(images)] for offset in range(8)]
        labels = mosaic([ade20k / "annotations" / "training" / f"{path.stem}.png" for path in paths], 0) % 19
        stem = f"train/city/city_{index:06}_000019"
        save_image(mosaic(paths, cv2.IMREAD_COLOR), root / f"leftImg8bit/{stem}_leftImg8bit.png")
        save_image(
            np.array(Cityscapes.DEFAULTS["class_values"], np.uint8)[labels], root / f"gtFine/{stem}_gtFine_labelIds.png"
        )
        save_image(labels, root / f"gtFine/{stem}_gtFine_labelTrainIds.png")  # the stock stack needs converted labels


def one_pass(dataset) -> None:
    for index in range(SAMPLES):
        seed_host_generators(index)
        dataset[index % len(dataset)]


def compare(title: str, name: str, root: Path) -> None:
    cfg = read_config(name)
    ours = cfg.train_dataloader.dataset | {"data_root": str(root)}
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        datasets = map(DATASETS.build, (stock_dataset(ours, str(root)), ours))
        before, after = best_seconds([partial(one_pass, dataset) for dataset in datasets], budget=4)
    print_row(title, f"{SAMPLES / before:.0f}", f"{SAMPLES / after:.0f}", f"{before / after:.2f}x")


def main() -> None:
    data = Path(sys.argv[1])
    silence_dependencies()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    print_header("Pipeline", "Stock, images/s", "mmext, images/s", "Ratio")
    compare("ADE20K", "upernet_convnext_tiny_ade20k", data / "ADEChallengeData2016")
    compare("COCO with masks", "mask_rcnn_convnext_tiny_coco", data / "coco")
    with tempfile.TemporaryDirectory() as folder:
        write_mosaics(data / "ADEChallengeData2016", Path(folder))
        compare("Cityscapes-sized", "upernet_convnext_tiny_cityscapes", Path(folder))


if __name__ == "__main__":
    main()
