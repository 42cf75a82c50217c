"""result.json: what was run, under which protocol, with what score and at what cost."""

import json
import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mmengine.logging import print_log

from mmext.engine.arithmetic import multiply_accumulates
from mmext.engine.curve import Curve
from mmext.engine.data_digest import data_digest
from mmext.engine.loops import EvaluationLoop, bare_model
from mmext.engine.machine import environment
from mmext.engine.recipe import flattened, plain
from mmext.engine.work_dir import RECORD, SCHEMA
from mmext.errors import Stop
from mmext.evaluation import SavedPredictionsMetric
from mmext.files import replacing

_TRAINING_PROTOCOL = (
    "global_batch",
    "bn_batch",
    "micro_batch",
    "steps",
    "samples_seen",
    "full_schedule",
    "follows_full_schedule",
    "train_split",
    "train_size",
    "train_digest",
)


def make_record(runner: Any, loop: EvaluationLoop | None, facts: dict[str, Any]) -> dict[str, Any]:
    """Join an evaluation to the `facts` of the training behind it, which a foreign checkpoint lacks."""
    cfg, model = runner.cfg, bare_model(runner)
    dataset = loop.dataloader.dataset if loop else runner.train_dataloader.dataset.source
    record = {
        "schema": SCHEMA,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "config": Path(cfg.filename).stem,
        "task": cfg.task,
        "backbone": facts.get("backbone") or cfg.backbone,
        "backbone_code": facts.get("backbone_code"),
        "head": cfg.head,
        "dataset": getattr(dataset, "name", type(dataset).__name__),
        "generated_data": getattr(dataset, "generated", False),
        "seed": facts.get("seed"),
        "protocol": dict.fromkeys(_TRAINING_PROTOCOL) | facts.get("protocol", {}) | _test_protocol(cfg, loop),
        # Null would say "from scratch", which nobody knows of a foreign checkpoint.
        "pretrained": facts.get("pretrained", {"source": "unknown", "sha256": None, "tensors_loaded": None}),
        "pretraining_data": facts.get("pretraining_data"),
        "input": facts.get("input"),
        "metrics": dict(loop.metrics) if loop else {},
        "per_class": {},
        "predictions": None,
        "cost": {
            "parameters": sum(p.numel() for p in model.parameters()),
            "multiply_accumulates": _arithmetic(cfg),
            **facts.get("cost", {}),
        },
        "precision": facts.get("precision"),
        "dropped": facts.get("dropped", {}),
        "eval_dropped": dict(getattr(dataset, "dropped", {})) if loop else {},
        "skipped_steps": facts.get("skipped_steps"),
        "environment": environment(),
        "recipe": facts.get("recipe"),
        "hooks": facts.get("hooks", {}),
        "test_recipe": _test_recipe(cfg, loop, facts.get("recipe")) if loop else {},
        "curve": Curve(**facts.get("curve", {})).series(),
    }
    for metric in loop.evaluator.metrics if loop else ():
        if isinstance(metric, SavedPredictionsMetric):
            record["metrics"] |= metric.scores.metrics
            record["per_class"] |= metric.scores.per_class
            record["predictions"] = metric.path.name
    return record


def _test_protocol(cfg: Any, loop: EvaluationLoop | None) -> dict[str, Any]:
    size = cfg.model.get("data_preprocessor", {}).get("size")
    if loop is None:
        return {"input_size": size, "test_mode": None, "eval_split": None, "eval_size": 0}
    dataset = loop.dataloader.dataset
    pipeline = cfg[f"{loop.stage}_dataloader"].dataset.get("pipeline", [])
    scale = next((step["scale"] for step in pipeline if "scale" in step), None)
    test_cfg = cfg.model.get("test_cfg") or {}
    return {
        "input_size": size or scale,
        "test_mode": test_cfg.get("mode", "whole") + ("+tta" if loop.tta_model else ""),
        "test_scale": scale,
        "test_settings": test_cfg,
        "test_precision": loop.precision,
        "eval_split": getattr(dataset, "split", None),
        "eval_size": len(dataset),
        "eval_digest": data_digest(dataset),
    }


def _test_recipe(cfg: Any, loop: EvaluationLoop, trained: dict[str, Any] | None) -> dict[str, Any]:
    """Return the settings of the evaluation, and those of the model that its training does not account for."""
    model = dict(flattened({key: value for key, value in cfg.model.items() if key != "test_cfg"}, "model"))
    if trained:
        model.pop("model.backbone.merged", None)  # an exported model computes the same
    evaluation = {"dataset": cfg[f"{loop.stage}_dataloader"].dataset, "evaluator": cfg[f"{loop.stage}_evaluator"]}
    return dict(flattened(evaluation, "test")) | {key: v for key, v in model.items() if (trained or {}).get(key) != v}


def _arithmetic(cfg: Any) -> dict[str, Any] | None:
    if cfg.task == "pretraining":
        return None
    try:
        return multiply_accumulates(cfg)
    except Exception as error:  # a user's model can raise anything, and the scores matter more
        print_log(f"The record has no multiply-accumulates: {error}", "current", logging.WARNING)
        return None


def write_record(record: dict[str, Any], folder: str | Path) -> Path:
    path = Path(folder, RECORD)
    try:
        with replacing(path) as partial:
            partial.write_text(json.dumps(plain(record), indent=2) + "\n")
    except OSError as error:
        raise Stop(f"Could not write {path}: {error.strerror}. The scores were {record['metrics']}.") from error
    return path
