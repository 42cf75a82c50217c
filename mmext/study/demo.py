"""`mmext demo`: the ordinary train path, on generated data and narrow models."""

from collections.abc import Callable, Iterator
from pathlib import Path

from mmext.data.generated import write_ade20k, write_coco, write_voc
from mmext.engine.flags import Flags
from mmext.engine.training import train
from mmext.errors import UserError
from mmext.files import CONFIGS

# Each config in configs/demo, with the writer of its data and the two splits that it reads.
_RUNS: dict[str, tuple[Callable[..., None], str, str]] = {
    "upernet": (write_ade20k, "training", "validation"),
    "mask_rcnn": (write_coco, "train2017", "val2017"),
    "faster_rcnn": (write_voc, "trainval", "test"),
    "faster_rcnn_resnet": (write_voc, "trainval", "test"),
}


def run_demo(folder: Path) -> Iterator[Path]:
    """Yield each run's record. A run that is already there is resumed, so the demo can be repeated."""
    for name, (write, train_split, val_split) in _RUNS.items():
        data, run = folder / "data" / name, folder / name
        try:
            write(data, train_split, 200)
            write(data, val_split, 24)
        except OSError as error:
            raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another --work-dir.") from error
        overlays = {
            "default_hooks.overlays": {"type": "mmext.OverlayHook", "out_dir": str(run / "overlays"), "limit": 4}
        }
        config = str(CONFIGS / "demo" / f"{name}.py")
        flags = Flags(config, str(run), str(data), pretrained="none", resume=True, cfg_options=overlays)
        if record := train(flags):
            yield record
