"""`mmext erf`: effective receptive fields, as in Ding et al., arXiv 2203.06717, section 5.1."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from mmengine.config import Config
from mmengine.device import get_device
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from mmext.checkpoints import read_checkpoint
from mmext.data.images import read_rgb
from mmext.engine.config import configure, read_config
from mmext.engine.flags import Flags
from mmext.engine.testing import names_trained_backbone, restore_backbone
from mmext.errors import UserError
from mmext.files import replacing
from mmext.study.loading import input_stage, pretrained_model
from mmext.study.paths import claim, find_images

PERCENTAGES = (20, 30, 50, 99)
_HOST = "upernet_convnext_tiny_ade20k"  # any config serves: only its backbone and normalisation run
_PANELS_IN_A_ROW = 4


@dataclass
class Field:
    backbone: str
    weights: str
    scores: np.ndarray  # each pixel's contribution, from 0 to 1
    images: int

    def shares(self) -> dict[int, float]:
        """Return the percentage of the image in the least central square that holds each of `PERCENTAGES`."""
        size = len(self.scores)
        distance = np.abs(np.arange(size) - size // 2)
        within = np.bincount(np.maximum.outer(distance, distance).ravel(), self.scores.ravel()).cumsum()
        radii = np.searchsorted(within, np.array(PERCENTAGES) / 100 * within[-1], side="right").tolist()
        return {p: 100 * (min(2 * radius + 1, size) / size) ** 2 for p, radius in zip(PERCENTAGES, radii, strict=True)}


def compare_fields(backbones: Sequence[str], sources: Sequence[str], size: int, count: int, out: Path) -> list[Field]:
    """Measure each of `backbones` on the first `count` images, and draw the fields side by side in `out`."""
    if out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UserError(f"--out {out} must be a picture: a .png, .pdf or .svg file.")
    claim(out)
    paths = list(find_images(sources).values())[:count]
    images = [Image.fromarray(read_rgb(path)).resize((size, size), Image.Resampling.BICUBIC) for path in paths]
    # All are loaded first, so that a wrong file shows before the long part.
    models = [(cfg, pretrained_model(cfg)) for cfg in map(_config_of, backbones)]
    fields = []
    while models:
        cfg, model = models.pop(0)
        weights = (cfg.model.backbone.get("init_cfg") or {}).get("checkpoint", "none")
        progress = tqdm(images, cfg.backbone, leave=False, disable=None)
        scores = contributions(model, (torch.tensor(np.asarray(image)).permute(2, 0, 1) for image in progress))
        if not 0 < scores.max() < np.inf:
            raise UserError(f"{cfg.backbone} with the weights {weights} has no finite, positive gradient. Use others.")
        scores = np.log1p(scores)
        fields.append(Field(cfg.backbone, weights, scores / scores.max(), len(images)))
    with replacing(out) as partial:
        _figure(fields).savefig(partial, format=out.suffix[1:].lower(), dpi=150)
    return fields


def _config_of(argument: str) -> Config:
    """`argument` is NAME, NAME=WEIGHTS, or a checkpoint that names its own backbone."""
    cfg = read_config(_HOST)
    if Path(argument).is_file() and not argument.endswith(".py"):
        if not (facts := read_checkpoint(argument).facts):
            raise UserError(f"{argument} does not say which backbone it is for. Write NAME={argument}.")
        restore_backbone(cfg, facts, argument)
        configure(cfg, Flags(_HOST, pretrained=argument))
    else:
        name, _, weights = (argument, "", "") if Path(argument).is_file() else argument.partition("=")
        configure(cfg, Flags(_HOST, backbone=name, pretrained=weights))
        if Path(weights).is_file() and names_trained_backbone(cfg, facts := read_checkpoint(weights).facts):
            restore_backbone(cfg, facts, weights)
        if not (cfg.model.backbone.init_cfg or {"checkpoint": "none"})["checkpoint"]:
            raise UserError(f"{name} has no default weights. Write {name}=WEIGHTS, or {name}=none for random ones.")
    cfg.model.update(decode_head={**cfg.model.decode_head, "channels": 1}, auxiliary_head=None)
    return cfg


def contributions(model: Any, images: Iterable[Tensor]) -> np.ndarray:
    """Average the positive gradient of the last map's centre with respect to each normalised pixel."""
    backbone, stage = model.to(get_device()).backbone.requires_grad_(False), input_stage(model)
    # The paper reads the map ahead of any final norm, which would rescale the scores under the logarithm.
    for name in getattr(backbone, "output_norms", ()):
        for norm in backbone.get_submodule(name).modules():
            norm.register_forward_hook(lambda _norm, inputs, _output: inputs[0])
    total, count = torch.zeros((), dtype=torch.float64), 0
    for image in images:
        pixels = image[None].to(get_device(), torch.float32).requires_grad_()
        last = backbone(stage.normalise(pixels))[-1]
        [gradient] = torch.autograd.grad(last[..., last.shape[2] // 2, last.shape[3] // 2].relu().sum(), pixels)
        total, count = total + (gradient * stage.std).relu().sum((0, 1)).cpu(), count + 1
    return (total / count).numpy()


def _figure(fields: Sequence[Field]) -> Figure:
    columns = min(len(fields), _PANELS_IN_A_ROW)
    rows, size = -(-len(fields) // columns), len(fields[0].scores)
    figure = Figure(figsize=(3.4 * columns + 1, 4.3 * rows), layout="constrained")
    for index, field in enumerate(fields):
        panel, shares = figure.add_subplot(rows, columns, index + 1, xticks=[], yticks=[]), field.shares()
        picture = panel.imshow(field.scores, cmap="viridis", vmin=0, vmax=1)
        weights = "random weights" if field.weights == "none" else "/".join(Path(field.weights).parts[-2:])
        panel.set_title("\n".join(dict.fromkeys((field.backbone, weights[-44:]))), fontsize=9, parse_math=False)
        for share in shares.values():
            side = size * (share / 100) ** 0.5
            corner = size // 2 - side / 2
            panel.add_patch(Rectangle((corner, corner), side, side, fill=False, color="white", linewidth=0.5))
        lines = (
            f"{percentage}% of the contribution in {share:.1f}% of the image" for percentage, share in shares.items()
        )
        panel.set_xlabel("\n".join(lines), fontsize=8)
    label = f"Contribution, logarithmic: {fields[0].images} images of {size}x{size}"
    figure.colorbar(picture, ax=figure.axes, shrink=0.7).set_label(label, fontsize=8)
    return figure
