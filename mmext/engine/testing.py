"""`mmext test`: evaluate a checkpoint."""

import hashlib
import json
import re
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_main_process

from mmext.backbones import Backbone
from mmext.checkpoints import Checkpoint, read_checkpoint
from mmext.engine import work_dir
from mmext.engine.compose import use_backbone
from mmext.engine.config import configure_testing, read_config
from mmext.engine.flags import Flags
from mmext.engine.launching import decided_by_first, process_group
from mmext.engine.loops import bare_model
from mmext.engine.machine import peak_memory
from mmext.engine.own_code import code_digest, code_history
from mmext.engine.recipe import differences, flattened
from mmext.engine.record import make_record, write_record
from mmext.engine.runner import Runner
from mmext.errors import UserError, some
from mmext.registry import MODELS

# What only training reads, what a test may choose, and what the weights restore by themselves.
_FREE_AT_TEST = re.compile(
    r"model\.(backbone\.(init_cfg|drop_path_rate)|auxiliary_head|data_preprocessor)\b"
    r"|model(?!\.backbone\.).*\.(init_cfg|train_cfg|test_cfg|dropout_ratio|sampler|loss_\w+|stage_loss_weights)\b"
)


def evaluate(flags: Flags, source: str) -> Path | None:
    """Return the path of the record; None on all processes but the first."""
    with process_group(flags.launcher), ExitStack() as held:
        cfg, checkpoint = read_trained(flags, source)
        facts, identity = checkpoint.facts, {"path": source, "sha256": checkpoint.sha256}
        name = checkpoint.path.stem
        del checkpoint  # with its optimiser state it is three times the model
        evaluation_id = _evaluation_id(cfg, identity["sha256"])

        def claim() -> str:
            folder = work_dir.folder_for_test(Path(cfg.work_dir), name, evaluation_id)
            held.enter_context(work_dir.locked(folder))
            return str(folder)

        cfg.work_dir = decided_by_first(claim)
        runner = Runner.from_cfg(cfg)
        require_same_classes(facts, runner.test_loop.dataloader.dataset, source)
        code = code_history(facts.get("backbone_code"), code_digest(bare_model(runner).backbone))
        runner.start_from(source, resume=False)
        runner.load_or_resume()
        started = time.perf_counter()
        runner.test()
        if not is_main_process():
            return None
        seconds, images = time.perf_counter() - started, len(runner.test_dataloader.dataset)
        record = make_record(runner, runner.test_loop, facts | {"backbone_code": code})
        record["test_cost"] = {
            "seconds": seconds,
            "images_per_second": images / seconds,
            "peak_memory_bytes": peak_memory(),
        }
        return write_record(record | {"checkpoint": identity, "evaluation_id": evaluation_id}, cfg.work_dir)


def read_trained(flags: Flags, source: str) -> tuple[Config, Checkpoint]:
    """Return the config under which the checkpoint at `source` is tested, and the checkpoint."""
    cfg, checkpoint = read_config(flags.config), read_checkpoint(source)
    facts, stored = checkpoint.facts, checkpoint.facts.get("backbone_config", {})
    if flags.backbone:
        use_backbone(cfg, flags.backbone)
        cfg.swapped_backbone = flags.backbone
    if facts and (not flags.backbone or names_trained_backbone(cfg, facts)):
        restore_backbone(cfg, facts, source)
    configure_testing(cfg, replace(flags, backbone=None))
    if not cfg.get("test_cfg"):
        raise UserError(f"{flags.config} has no test split.")
    if _is_kind(cfg, stored) and stored.get("merged"):  # which --backbone cannot say
        cfg.model.backbone.merged = True
    _require_trained_model(cfg, facts, flags, source)
    return cfg, checkpoint


def names_trained_backbone(cfg: Config, facts: dict[str, Any]) -> bool:
    """If so, the name only supplies the class, and the arguments are those of the training."""
    return cfg.backbone == facts.get("backbone") and _is_kind(cfg, facts["backbone_config"])


def _is_kind(cfg: Config, stored: dict[str, Any]) -> bool:
    return stored.get("type") == cfg.model.backbone.type


def _require_trained_model(cfg: Config, facts: dict[str, Any], flags: Flags, source: str) -> None:
    """Weights also load under other settings, such as another activation or other anchors, and then score wrongly."""
    stored, recipe = facts.get("backbone_config", {}), facts.get("recipe") or {}
    asked_for = tuple(f"{key}." for key in flags.cfg_options)

    def counts(key: str) -> bool:
        known = _is_kind(cfg, stored) if key.startswith("model.backbone.") else recipe
        return bool(known) and not (_FREE_AT_TEST.match(key) or f"{key}.".startswith(asked_for))

    # The backbone's arguments stand apart from the recipe, since exporting changes them.
    trained = [item for item in recipe.items() if re.match(r"model\.(?!backbone\.)", item[0])]
    then, now = (
        {key: value for key, value in settings if counts(key)}
        for settings in ([*flattened(stored, "model.backbone"), *trained], flattened(cfg.model, "model"))
    )
    if changed := differences(then, now):
        raise UserError(
            f"{source} was trained with another model: {some(changed)}. "
            "Give the training's config, --backbone and --cfg-options."
        )


def restore_backbone(cfg: Config, facts: dict[str, Any], source: str) -> None:
    """Use the backbone that the checkpoint was trained with."""
    stored = facts["backbone_config"]
    kind = MODELS.module_dict.get(stored["type"].removeprefix("mmext.")) if "." in stored["type"] else None
    # A config can call anything, so a checkpoint may only name one of our backbones, with plain arguments.
    nested = any(key.endswith(".type") for key, _ in flattened(stored))
    if isinstance(kind, type) and issubclass(kind, Backbone) and not nested:
        cfg.model.backbone = {**stored, "init_cfg": cfg.model.backbone.get("init_cfg")}
    elif stored["type"] != cfg.model.backbone.type:
        raise UserError(
            f"{source} was trained with {stored['type']}. Name that backbone's file with --backbone, "
            "or to erf as FILE.py=CHECKPOINT."
        )
    cfg.backbone = facts["backbone"]


def require_same_classes(facts: dict[str, Any], dataset: Any, source: str) -> None:
    trained, scored = list(facts.get("classes") or ()), list(dataset.metainfo.get("classes") or ())
    if any(then != now and then in scored for then, now in zip(trained, scored, strict=False)):
        raise UserError(f"{source} was trained with the classes in another order: {trained}. List them so.")


def _evaluation_id(cfg: Config, checkpoint_sha256: str) -> str:
    """Identify a checkpoint under one way of testing."""
    dataset = cfg.test_dataloader.dataset
    settings = {"model": cfg.model, "data": dataset, "loop": cfg.test_cfg, "evaluator": cfg.test_evaluator}
    root = str(Path(dataset.get("data_root") or ".").resolve())
    return hashlib.sha256(json.dumps([checkpoint_sha256, root, sorted(flattened(settings))]).encode()).hexdigest()
