"""Time and memory to load a COCO training file, beside mmdet: python -m benchmarks.labels [IMAGES...]."""

import contextlib
import io
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset

from benchmarks.coco_files import OBJECTS_AN_IMAGE, write_labels
from benchmarks.timing import print_header, print_row
from mmext.data import Coco
from mmext.engine.machine import peak_memory

SIZES = (5000, 50_000, 118_000)  # val2017, ten times that, and train2017
FILTER = {"filter_empty_gt": True}


def write(root: Path, images: int) -> None:
    write_labels(root, "train2017", images)
    (root / "train2017").mkdir(exist_ok=True)
    for number in range(1, images + 1):  # we check that they exist
        (root / "train2017" / f"{number:012}.jpg").touch()


def ours(root: Path) -> Any:
    return Coco(data_root=root, split="train2017", filter_cfg=FILTER)


def stock(root: Path) -> Any:
    paths = {"ann_file": "annotations/instances_train2017.json", "data_prefix": {"img": "train2017"}}
    return CocoDataset(data_root=str(root), filter_cfg=FILTER, **paths)


def measure(load: Callable[[Path], Any], root: Path) -> tuple[float, float, int]:
    """Return the seconds, the MiB by which the peak rose, and the images."""
    before, start = peak_memory(), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        dataset = load(root)
    return time.perf_counter() - start, (peak_memory() - before) / 2**20, len(dataset)


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    print_header("Images", "Objects", "mmdet, s", "mmext, s", "Faster by", "mmdet, MiB", "mmext, MiB")
    with tempfile.TemporaryDirectory() as folder:
        for images in map(int, sys.argv[1:] or SIZES):
            in_own_process(write, Path(folder), images)
            slow, quick = (in_own_process(measure, load, Path(folder)) for load in (stock, ours))
            assert slow[2] == quick[2]
            times = f"{slow[0]:.2f}", f"{quick[0]:.2f}", f"{slow[0] / quick[0]:.1f}x"
            print_row(images, round(images * OBJECTS_AN_IMAGE), *times, round(slow[1]), round(quick[1]))


if __name__ == "__main__":
    main()
