"""Host memory of the training loader over a pass through 120,000 COCO-sized records, with 4 workers."""

import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import psutil
from torch.utils.data import DataLoader

from benchmarks.timing import print_header, print_row
from mmext.compat.workers import shielded_batches
from mmext.data import Coco, SeekableSampler
from mmext.data.generated import save_text
from mmext.data.sampler import SeededDataset

IMAGES, OBJECTS_EACH, BATCH = 120_000, 7, 16


def write_labels(root: Path) -> None:
    polygon = np.random.default_rng(0).uniform(0, 400, 48).round(2).tolist()
    content = {
        "categories": [{"id": 1, "name": "person"}],
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480 + i % 4 * 60} for i in range(IMAGES)],
        "annotations": [
            {"image_id": i // OBJECTS_EACH, "category_id": 1, "bbox": [1, 2, 300, 400], "segmentation": [polygon]}
            for i in range(IMAGES * OBJECTS_EACH)
        ],
    }
    save_text(json.dumps(content), root / "annotations" / "instances_train2017.json")


def mebibytes() -> int:
    """Pages that the processes share count once, so a worker that copies them shows as growth."""
    main = psutil.Process()
    return sum(process.memory_full_info().pss for process in (main, *main.children())) // 2**20


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_labels(Path(folder))
        dataset = SeededDataset(Coco(data_root=folder, split="train2017", needs_images=False))  # records, no pixels
    sampler = SeekableSampler(dataset, seed=0, global_batch=BATCH, group_by_aspect=True)
    print_header("Records read", "All processes, MiB")
    with shielded_batches(DataLoader(dataset, BATCH, sampler=sampler, num_workers=4, collate_fn=len)) as batches:
        read = 0
        for steps in (100, *[IMAGES // BATCH // 4] * 4):
            read += sum(itertools.islice(batches, steps))
            print_row(read, mebibytes())


if __name__ == "__main__":
    main()
