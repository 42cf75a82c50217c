"""Our image and mask loaders beside mmcv's and mmseg's, and how fast `mmext check` reads pairs.

python -m benchmarks.reading [ADEChallengeData2016]. Without the folder, the pairs are generated at ADE20K's size.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import torch
from mmcv.transforms import LoadImageFromFile

from benchmarks.timing import best_seconds, print_header, print_row
from mmext.data import ADE20K, Cityscapes, LoadImage, LoadMask
from mmext.data.generated import write_ade20k, write_cityscapes
from mmext.data.survey import evenly_spread, loaded, survey

PAIRS_CHECKED = 1000


def run_on(transform: Callable[[dict[str, Any]], Any], records: list[dict[str, Any]]) -> None:
    for record in records:
        transform({**record, "seg_fields": []})


def compare_loaders(dataset: Any) -> None:
    from mmseg.datasets.transforms import LoadAnnotations

    records = [loaded(dataset, index) for index in evenly_spread(len(dataset), 30)]
    # mmseg's own settings: it shifts ADE20K's labels, and reads Cityscapes from files converted beforehand.
    as_mmseg = [record | {"label_map": None, "reduce_zero_label": isinstance(dataset, ADE20K)} for record in records]
    for kind, stock, ours in (("image", LoadImageFromFile(), LoadImage()), ("mask", LoadAnnotations(), LoadMask())):
        slow, quick = best_seconds([partial(run_on, stock, as_mmseg), partial(run_on, ours, records)])
        times = (f"{1000 * seconds / len(records):.2f}" for seconds in (slow, quick))
        print_row(f"{dataset.name} {kind}", *times, f"{slow / quick:.2f}x")


def main() -> None:
    cv2.setNumThreads(0)  # as in a loader's worker
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_cityscapes(root, "val", 2, size=(2048, 1024))
        if not sys.argv[1:]:
            write_ade20k(root, "validation", 20, size=(683, 512))
        ade20k = ADE20K(data_root=sys.argv[1] if sys.argv[1:] else root, split="validation")
        cityscapes = Cityscapes(data_root=root, split="val")
        print_header("One core", "Stock, ms", "mmext, ms", "Faster by")
        for dataset in (ade20k, cityscapes):
            compare_loaders(dataset)
        print()
        print_header("Check reads", "Cores", "Pairs a second")
        for dataset, count in ((ade20k, PAIRS_CHECKED), (cityscapes, 100)):
            indices = [index % len(dataset) for index in range(count)]
            for cores in sorted({1, torch.get_num_threads()}):
                (seconds,) = best_seconds([partial(survey, dataset, indices, cores=cores)], budget=0)
                print_row(dataset.name, cores, round(count / seconds))


if __name__ == "__main__":
    main()
