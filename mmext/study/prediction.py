"""`mmext predict`: label any images as `mmext test` labels a data set's."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.registry import DATASETS, METRICS
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights
from tqdm import tqdm

from mmext.data.base import Split
from mmext.data.coco import Coco, CocoJson
from mmext.data.images import is_turned, opened
from mmext.data.segmentation import MaskFolders
from mmext.engine.compose import class_heads
from mmext.engine.flags import Flags
from mmext.engine.hooks.overlays import save_overlay
from mmext.engine.inference import in_inference_form
from mmext.engine.testing import read_trained, require_same_classes
from mmext.errors import UserError
from mmext.study.loading import trained_model
from mmext.study.paths import claim, find_images

_LABEL_LOADERS = ("LoadAnnotations", "LoadObjects")  # LoadMask passes over an image that has no mask


@dataclass
class Predictions:
    labels: Path
    overlays: Path
    classes: Path
    count: int = 0
    unreadable: list[str] = field(default_factory=list)  # a message for each
    turned: list[str] = field(default_factory=list)  # images that viewers show turned or mirrored


@torch.no_grad()
def predict(flags: Flags, source: str, sources: Sequence[str], out: Path, least_score: float) -> Predictions:
    images = find_images(sources)
    cfg, checkpoint = read_trained(flags, source)
    model = in_inference_form(trained_model(cfg, checkpoint).to(get_device()), cfg.test_cfg.get("tta_model"))
    dataset = _dataset_without_files(cfg)
    require_same_classes(checkpoint.facts, dataset, source)
    del checkpoint

    # The evaluator writes the label files, so they are in the form that `test` leaves and `score` reads.
    writer = METRICS.build({"type": dataset.METRIC})
    writer.bind(dataset, out)
    done = Predictions(writer.path, out / "overlays", out / "classes.json")
    claim(done.labels, done.overlays, done.classes)
    dtype, metainfo = getattr(torch, cfg.test_cfg.get("precision", "float32")), dataset.metainfo
    try:
        for name, path in tqdm(images.items(), "Images", leave=False, disable=None):
            try:
                batch = pseudo_collate([dataset.pipeline({"img_path": path, "img_id": name})])
            except UserError as error:
                done.unreadable.append(str(error))
                continue
            with torch.autocast(get_device(), dtype, enabled=dtype != torch.float32):
                [sample] = model.test_step(batch)
            save_overlay(sample, metainfo, least_score, done.overlays / f"{name}.png")
            if isinstance(dataset, MaskFolders):  # masks are named after their image's place in the data set
                sample.set_metainfo({"img_path": str(dataset.root / dataset.images / f"{name}.png")})
            writer.process(batch, [sample.to_dict()])
            done.count += 1
            with opened(path) as image:
                done.turned += [path] * is_turned(image)
    finally:
        if done.count:  # otherwise the same --out can be used again
            done.classes.write_text(json.dumps(_class_numbers(dataset), indent=2) + "\n")
            writer.save(writer.results)
    return done


def _dataset_without_files(cfg: Config) -> Any:
    """Return the test split for its classes, their numbers and its pipeline."""
    settings = cfg.test_dataloader.dataset
    kind = DATASETS.get(settings["type"])
    if not (isinstance(kind, type) and issubclass(kind, Split)):
        raise UserError(f"{settings['type']} does not say how its labels are numbered. Set the data with use_data.")
    pipeline = [step for step in settings["pipeline"] if not step["type"].endswith(_LABEL_LOADERS)]
    dataset = DATASETS.build({**settings, "pipeline": pipeline, "needs_images": False, "lazy_init": True})
    if any(head["num_classes"] != len(dataset.classes) for head in class_heads(cfg.model)):
        raise UserError(f"The model's num_classes is not {dataset.name}'s {len(dataset.classes)}. Set it by use_data.")
    if isinstance(dataset, CocoJson):
        if (dataset.root / dataset.annotations).is_file():
            dataset.full_init()
        elif isinstance(dataset, Coco):
            official = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]  # names, at the index of their id
            dataset.category_ids = {k: official.index(n) for k, n in enumerate(dataset.classes) if n in official}
        # Where no id is known, the name stands in: a guessed number could pass for another class's.
        dataset.category_ids = dict(enumerate(dataset.classes)) | dataset.category_ids
    return dataset


def _class_numbers(dataset: Any) -> list[dict[str, Any]]:
    if isinstance(dataset, MaskFolders):
        numbers: Sequence[Any] = dataset.coding.values
    else:  # VOC's files go by name
        numbers = list(dataset.category_ids.values()) if isinstance(dataset, CocoJson) else dataset.classes
    rows = zip(numbers, dataset.classes, dataset.metainfo["palette"], strict=True)
    return [{"id": number, "name": name, "colour": list(colour)} for number, name, colour in rows]
