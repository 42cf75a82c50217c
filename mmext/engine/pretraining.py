"""`mmext probe` and `mmext views`: look at what pretraining learnt, and at what it sees."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.registry import MODELS
from torch import Tensor
from torch.optim.swa_utils import update_bn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.v2 import functional as vision
from torchvision.utils import save_image
from tqdm import tqdm

from mmext.checkpoints import Checkpoint, read_checkpoint
from mmext.compat.workers import shielded_batches
from mmext.data.folders import IMAGE_SUFFIXES, walk_files
from mmext.data.images import read_rgb
from mmext.data.sampler import seed_host_generators
from mmext.engine.config import configure, read_config
from mmext.engine.flags import Flags
from mmext.engine.loops import suited_to_machine
from mmext.engine.overrides import apply_overrides
from mmext.engine.testing import restore_backbone
from mmext.errors import UserError, some
from mmext.pretraining.probes import knn_accuracy, linear_accuracy

_BATCH = 64
_CALIBRATION_BATCHES = 50
_CROP_SIZE = "train_dataloader.dataset.pipeline.0.size"


def _pretraining_config(flags: Flags, checkpoint: Checkpoint | None = None, source: str = "") -> Config:
    """A checkpoint brings its backbone, filter and crop size, unless a flag says otherwise."""
    cfg = read_config(flags.config)
    if cfg.task != "pretraining":
        raise UserError(f"{flags.config} is not a pretraining config. Use one such as pretrain_mscn_r50.")
    if checkpoint:
        cfg.model.data_preprocessor.high_pass = "auto"
        if size := checkpoint.facts.get("recipe", {}).get(_CROP_SIZE):
            cfg.merge_from_dict({_CROP_SIZE: size})
        if checkpoint.facts and not flags.backbone:
            restore_backbone(cfg, checkpoint.facts, source)
    configure(cfg, flags)
    apply_overrides(cfg, flags.cfg_options)
    seed_host_generators(cfg.randomness.seed)
    return cfg


class _CentreCrops(Dataset):
    """A folder with a subfolder of images for each class."""

    def __init__(self, folder: Path, size: int) -> None:
        found = sorted(walk_files(folder, IMAGE_SUFFIXES))
        if not found or not all(os.sep in name for name, _ in found):
            raise UserError(f"{folder} must hold its images in one subfolder for each class. Check --data-root.")
        self.classes = [name.partition(os.sep)[0] for name, _ in found]
        self.paths, self.size = [path for _, path in found], size

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        image = torch.tensor(read_rgb(self.paths[index])).permute(2, 0, 1)
        return vision.center_crop(vision.resize(image, [round(self.size / 0.875)]), [self.size] * 2)


@torch.no_grad()
def probe(flags: Flags, source: str) -> dict[str, float]:
    """Score the backbone in `source`, or an untrained one for "none", on `train/` and `val/` of the data root."""
    checkpoint = None if source.lower() == "none" else read_checkpoint(source)
    cfg = _pretraining_config(flags, checkpoint, source)
    size = cfg.train_dataloader.dataset.pipeline[0].size
    train, test = (_CentreCrops(Path(flags.data_root or "", split), size) for split in ("train", "val"))
    numbers = {name: number for number, name in enumerate(sorted(set(train.classes)))}
    if unknown := sorted(set(test.classes) - numbers.keys()):
        raise UserError(f"{flags.data_root} has the classes {some(unknown)} in val but not in train.")

    model = MODELS.build(cfg.model).to(get_device())

    def batches(images: _CentreCrops, **options: Any) -> Iterator[Tensor]:
        with shielded_batches(DataLoader(images, **suited_to_machine({"batch_size": _BATCH, **options}))) as loaded:
            for batch in loaded:
                yield model.data_preprocessor.normalise(batch.to(get_device()))

    if checkpoint:
        model.backbone.load_pretrained(checkpoint)
        model.data_preprocessor.adopt(model.backbone.input_spec)
    else:  # with default statistics, an untrained encoder would be too easy to beat
        update_bn(
            islice(batches(train, shuffle=True, drop_last=len(train) > _BATCH), _CALIBRATION_BATCHES), model.backbone
        )
    model.eval()
    arguments: list[Any] = []
    for images in (train, test):
        progress = tqdm(batches(images), "Features", -(-len(images) // _BATCH), leave=False, disable=None)
        arguments.append(torch.cat([model.features(batch) for batch in progress]))
        arguments.append(torch.tensor([numbers[name] for name in images.classes], device=get_device()))
    return {"knn_top1": knn_accuracy(*arguments), "linear_top1": linear_accuracy(*arguments)}


def draw_views(flags: Flags, image: str, out: Path, draws: int) -> None:
    """Save a sheet with a row for each view, branch A's first, and a column for each draw."""
    cfg = _pretraining_config(flags)
    crop, preprocessor = Compose(cfg.train_dataloader.dataset.pipeline), MODELS.build(cfg.model.data_preprocessor)
    pixels = read_rgb(image)
    views = preprocessor({"inputs": [crop({"img": pixels})["inputs"] for _ in range(draws)]}, True)["inputs"]
    # A filtered image has no mean left, so it is shown around grey.
    centre = 127.5 if preprocessor.spec.high_pass else preprocessor.mean
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        save_image((views.flatten(0, 1) * preprocessor.std + centre) / 255, out, nrow=draws, pad_value=1)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot write {out}: {error}. Give --out a .png file in a folder of yours.") from error
