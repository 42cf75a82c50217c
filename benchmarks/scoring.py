"""COCO scoring from the two files to the numbers, beside mmdet's CocoMetric on pycocotools.

python -m benchmarks.scoring [boxes] [masks]. With masks, the file is scored for both, as after Mask R-CNN.
The first times leave out the imports. The last are of whole processes: a script around CocoMetric, and `mmext score`.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
from mmdet.evaluation.metrics import coco_metric

from benchmarks.coco_files import write_labels, write_results
from benchmarks.labels import in_own_process
from benchmarks.timing import print_header, print_row
from mmext.data import Coco
from mmext.engine import scoring
from mmext.engine.flags import Flags

IMAGES, DETECTIONS = 5000, 250_000
CONFIG = "mask_rcnn_convnext_tiny_coco"


def ours(root: Path, kinds: list[str]) -> list[float | None]:
    return list(scoring.score(Flags(CONFIG, data_root=str(root)), str(root / "results.json")).metrics.values())


def stock(root: Path, kinds: list[str]) -> list[float | None]:
    numbers = []

    class Unrounded(coco_metric.COCOeval):
        def summarize(self) -> None:
            super().summarize()
            numbers.extend(100 * self.stats)

    labels = str(root / "annotations" / "instances_val2017.json")
    metric = coco_metric.CocoMetric(labels, metric=kinds, proposal_nums=(1, 10, 100))
    metric.dataset_meta = Coco.METAINFO
    metric.results2json = lambda *_: dict.fromkeys(kinds, str(root / "results.json"))  # it is written already
    with mock.patch.object(coco_metric, "COCOeval", Unrounded):
        metric.compute_metrics([(None, None)])
    return numbers


def timed(score: Callable[[Path, list[str]], list[float | None]], root: Path, kinds: list[str]) -> tuple:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        numbers = score(root, kinds)
    return time.perf_counter() - start, np.array(numbers, float)


def process_seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    print(f"{IMAGES} images, {DETECTIONS} detections")
    print_header("Results", "mmdet, s", "mmext, s", "Faster by", "AP", "Largest difference", "Processes, s")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_labels(root, "val2017", IMAGES)
        for name in sys.argv[1:] or ("boxes", "masks"):
            kinds = {"boxes": ["bbox"], "masks": ["bbox", "segm"]}[name]
            in_own_process(write_results, root / "results.json", IMAGES, DETECTIONS, name == "masks")
            (slow, expected), (quick, found) = (in_own_process(timed, score, root, kinds) for score in (stock, ours))
            difference = np.abs(found - expected).max()
            assert difference < 1e-9
            script = f"from benchmarks.scoring import Path, stock; stock(Path({folder!r}), {kinds})"
            command = "-m", "mmext", "score", CONFIG, root / "results.json", "--data-root", root
            whole = f"{process_seconds('-c', script):.1f} to {process_seconds(*command):.1f}"
            times = f"{slow:.1f}", f"{quick:.2f}", f"{slow / quick:.1f}x"
            print_row(name, *times, f"{found[-12]:.1f}", f"{difference:.0e}", whole)


if __name__ == "__main__":
    main()
