"""Train every top-level config at full size for one step, and score one image: python -m benchmarks.matrix DATA.

DATA holds ADEChallengeData2016/, VOCdevkit/ and coco/. Cityscapes, which may not be shared, is generated.
"""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import print_header, print_row
from mmext.cli import main as mmext
from mmext.data.generated import write_cityscapes
from mmext.files import shipped_configs

FOLDERS = dict(ade20k="ADEChallengeData2016", voc12="VOCdevkit", voc="VOCdevkit", coco="coco", r50="coco/train2017")


def one_step(name: str, data: Path, work_dir: Path) -> dict:
    batch = 1 if "rcnn" in name else 2
    options = ["default_hooks.checkpoint=None"] + ["val_dataloader.dataset.indices=1"] * ("pretrain" not in name)
    flags = ["--data-root", data, "--work-dir", work_dir, "--pretrained", "none", "--iters", 1, "--batch-size", batch]
    with contextlib.redirect_stdout(io.StringIO()):
        if status := mmext(["train", name, *map(str, flags), "--cfg-options", *options]):
            raise SystemExit(status)
    return json.loads((work_dir / "result.json").read_text())


def main() -> None:
    print_header("Config", "Parameters, M", "First step, s", "Scores")
    with tempfile.TemporaryDirectory() as folder:
        roots = {suffix: Path(sys.argv[1], name) for suffix, name in FOLDERS.items()}
        roots["cityscapes"] = Path(folder, "cityscapes")
        for split in ("train", "val"):
            write_cityscapes(roots["cityscapes"], split, 2, size=(2048, 1024))
        for name in sys.argv[2:] or [name for name in shipped_configs() if "/" not in name]:
            record = one_step(name, roots[name.rpartition("_")[2]], Path(folder, name))
            cost = record["cost"]
            print_row(name, f"{cost['parameters'] / 1e6:.1f}", f"{cost['seconds']:.1f}", len(record["metrics"]))


if __name__ == "__main__":
    main()
