"""`mmext export`: a model's weights for inference, or its ONNX graph."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmext.checkpoints.reading import FORMAT
from mmext.engine.config import configure_testing, read_config
from mmext.engine.flags import Flags
from mmext.engine.inference import in_inference_form
from mmext.engine.recipe import plain
from mmext.engine.testing import read_trained
from mmext.errors import UserError
from mmext.files import replacing
from mmext.study.loading import input_stage, pretrained_model, trained_model
from mmext.study.onnx_graph import Graph, checked_onnx, require_onnx
from mmext.study.paths import claim


@torch.no_grad()
def export(flags: Flags, source: str | None, out: Path, backbone_only: bool, size: Sequence[int] | None) -> list[str]:
    """Write `out`, and return what its user must know. With no `source`, take the config's pretrained backbone."""
    if out.suffix not in (".pth", ".onnx"):
        raise UserError(f"--out {out} must end in .pth, for weights, or in .onnx.")
    if size and out.suffix != ".onnx":
        raise UserError("--size fixes an ONNX graph's input. Weights take any size: leave it out.")
    if source and flags.pretrained:
        raise UserError("Give a trained CHECKPOINT or --pretrained, not both.")
    if out.suffix == ".onnx":
        require_onnx()
    claim(out)
    if source:
        cfg, checkpoint = read_trained(flags, source)
        model, facts = trained_model(cfg, checkpoint), checkpoint.facts
        del checkpoint
    else:
        cfg = read_config(flags.config)
        configure_testing(cfg, flags)
        model, facts, backbone_only = pretrained_model(cfg), {}, True
    with replacing(out) as partial:
        if out.suffix == ".pth":
            return _save_weights(cfg, model, facts, backbone_only, partial)
        return _save_onnx(cfg, model, facts, backbone_only, size, partial)


def _save_weights(cfg: Config, model: Any, facts: dict[str, Any], backbone_only: bool, path: Path) -> list[str]:
    settings = {key: value for key, value in cfg.model.backbone.items() if key != "init_cfg"}
    if merges := hasattr(model.backbone, "merge_kernels"):
        model.backbone.merge_kernels()
        settings["merged"] = True
    facts = facts | {"format": FORMAT, "backbone": cfg.backbone, "backbone_config": settings}
    facts["input"] = asdict(input_stage(model).spec)
    state = (model.backbone if backbone_only else model).state_dict()
    with path.open("wb") as file:
        torch.save({"state_dict": state, "meta": {"mmext": plain(facts)}}, file)
    what = f"{cfg.backbone}{' with merged kernels' * merges}"
    if backbone_only:
        return [
            f"The weights of {what}. Load them with --pretrained{' --cfg-options model.backbone.merged=True' * merges}"
        ]
    return [f"The weights of {what} and {cfg.head}, with no training state. `test` and `predict` take the file."]


def _save_onnx(
    cfg: Config, model: Any, facts: dict[str, Any], backbone_only: bool, size: Sequence[int] | None, path: Path
) -> list[str]:
    if cfg.task != "segmentation" and not backbone_only:
        raise UserError("Of a detector, only the backbone goes into ONNX. Add --backbone-only, or export a .pth file.")
    graph, spec = Graph(in_inference_form(model), backbone_only).eval(), input_stage(model).spec
    height, width = (size[1], size[0]) if size else ("height", "width")
    inside = "Normalisation and the high-pass filter are" if spec.high_pass else "Normalisation is"
    about = {"input": f"images, float32 (1, 3, {height}, {width}), RGB from 0 to 255. {inside} inside the graph."}
    if backbone_only:
        about["output"] = f"The maps of {cfg.backbone}, finest first."
    else:
        about["output"] = f"logits, (1, {model.out_channels}, {height}, {width}), of the whole image."
    classes = {"classes": json.dumps(facts["classes"])} if facts.get("classes") and not backbone_only else {}
    content, errors = checked_onnx(graph, size, about | classes)
    path.write_bytes(content)
    sizes = ", ".join(f"{width}x{height}" for width, height in errors)
    checked = f"onnxruntime agrees with torch at {sizes}: the relative error is at most {max(errors.values()):.1e}."
    return [*(f"{name.capitalize()}: {text}" for name, text in about.items()), checked]
