"""Write into every checkpoint what its weights mean and what they cost, as plain data."""

import time
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook

from mmext.backbones import Backbone, InputSpec
from mmext.checkpoints.reading import FORMAT, read_checkpoint
from mmext.engine.config import schedule_of
from mmext.engine.curve import Curve
from mmext.engine.data_digest import TRAINING_SAMPLE, data_digest
from mmext.engine.hooks.batch import bn_batch
from mmext.engine.loops import bare_model
from mmext.engine.machine import environment, peak_memory
from mmext.engine.optimisation import BFloat16OptimWrapper
from mmext.engine.own_code import code_digest, code_history
from mmext.engine.recipe import flattened, plain, recipe_of
from mmext.errors import UserError
from mmext.heads.preprocessors import BackboneInput
from mmext.registry import HOOKS


@HOOKS.register_module()
class FactsHook(Hook):
    """Keeps `meta["mmext"]`, from which `test` and `--resume` restore a run and its record is made."""

    priority = "ABOVE_NORMAL"  # before the checkpoint hook, so that a saved step is a counted one

    def __init__(self) -> None:
        self.loaded: dict[str, Any] = {}
        self.earlier: dict[str, Any] = {}  # the facts of the run's earlier part, if it was resumed
        self.seconds, self.clock = 0.0, 0.0
        self.curve = Curve()
        self.pretraining_data: str | None = None
        self.backbone_code: str | None = None
        self.train_digest: str | None = None

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self.loaded = checkpoint.get("meta", {}).get("mmext", {})
        preprocessor = bare_model(runner).data_preprocessor
        if "input" in self.loaded and isinstance(preprocessor, BackboneInput):
            preprocessor.restore(InputSpec(**self.loaded["input"]))

    def before_train(self, runner: Any) -> None:
        self.earlier = self.loaded if runner.iter else {}
        dataset, protocol = runner.train_dataloader.dataset.source, self.earlier.get("protocol", {})
        if (before := protocol.get("train_size", images := len(dataset))) != images:
            raise UserError(
                f"The run had {before} training images then, {images} now. Restore the data, or start a new run."
            )
        if runner.cfg.get("task") != "pretraining":  # which has no labels, and no rank
            now = data_digest(dataset, TRAINING_SAMPLE)
            self.train_digest = code_history(protocol.get("train_digest"), now, "The training data")
        self.backbone_code = code_history(self.earlier.get("backbone_code"), code_digest(bare_model(runner).backbone))
        self.seconds = self.earlier.get("cost", {}).get("seconds", 0.0)
        self.curve = Curve(**deepcopy(self.earlier.get("curve", {})))
        self.pretraining_data = (
            self.earlier.get("pretraining_data") if self.earlier else _data_behind(self._pretrained(runner))
        )

    def before_train_epoch(self, runner: Any) -> None:
        # A step is saved before it is validated, so a run that resumes from just there lacks that point.
        loop, step = runner.train_loop, runner.iter
        due = loop.val_interval and step % loop.val_interval == 0 and loop.val_begin <= step < loop.max_iters
        if due and runner.val_loop and step not in self.curve.scores:
            runner.val_loop.run()
        self.clock = time.perf_counter()

    def after_val_epoch(self, runner: Any, metrics: dict[str, float] | None = None) -> None:
        self.curve.add_scores(runner.iter, metrics or {})

    def after_val(self, runner: Any) -> None:
        self.clock = time.perf_counter()  # validation is not a cost of training

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if "loss" in outputs:
            self.curve.add_loss(runner.iter + 1, runner.max_iters, float(outputs["loss"]))
        started, self.clock = self.clock, time.perf_counter()
        self.seconds += self.clock - started

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"]["mmext"] = self.facts(runner, checkpoint["meta"]["iter"])
        # The log's history is made of objects, and vis_data/scalars.json keeps it anyway.
        hub = checkpoint["message_hub"]
        hub.update(log_scalars={}, resumed_keys=dict.fromkeys(hub["runtime_info"], True))
        checkpoint.update({key: plain(value) for key, value in checkpoint.items() if key != "state_dict"})

    def facts(self, runner: Any, steps: int) -> dict[str, Any]:
        cfg, model = runner.cfg, bare_model(runner)
        protocol = self._protocol(runner, steps)
        precise_bn = cfg.default_hooks.get("precise_bn")
        facts = {
            "format": FORMAT,
            "backbone": cfg.get("backbone"),
            "backbone_config": {k: v for k, v in cfg.model.backbone.items() if k != "init_cfg"},
            "backbone_code": self.backbone_code,
            "swapped_backbone": cfg.get("swapped_backbone"),
            "seed": runner.seed,
            "classes": runner.train_dataloader.dataset.metainfo.get("classes"),
            "pretrained": self.earlier["pretrained"] if self.earlier else self._pretrained(runner),
            "pretraining_data": self.pretraining_data,
            "data": _training_data(runner),
            "protocol": protocol,
            "recipe": recipe_of(cfg),
            "hooks": dict(flattened({"custom_hooks": cfg.get("custom_hooks"), "precise_bn": precise_bn})),
            "curve": asdict(self.curve),
            "precision": _precision(runner.optim_wrapper),
            "dropped": getattr(runner.train_dataloader.dataset.source, "dropped", {}),
            "skipped_steps": runner.message_hub.get_info("skipped_steps", 0),
            "cost": {
                "seconds": self.seconds,
                "images_per_second": protocol["samples_seen"] / self.seconds if self.seconds else None,
                "hardware": self._hardware(steps),
                "peak_memory_bytes": max(peak_memory(), self.earlier.get("cost", {}).get("peak_memory_bytes", 0)),
                "activation_checkpointing": runner.message_hub.get_info("activation_checkpointing", False),
            },
        }
        if isinstance(model.data_preprocessor, BackboneInput):
            facts["input"] = asdict(model.data_preprocessor.spec)
        return plain(facts)

    def _hardware(self, steps: int) -> str | None:
        """Name what the seconds were spent on; None if the run's parts differ in that."""
        before = self.earlier.get("cost", {}).get("hardware")
        if self.earlier and steps == self.earlier["protocol"]["steps"]:
            return before
        machine = environment()
        threads = f" with {machine['threads']} thread(s)" if machine["device"].endswith("CPU") else ""
        now = f"{machine['processes']} x {machine['device']}{threads}"
        return None if self.earlier and before != now else now

    def _protocol(self, runner: Any, steps: int) -> dict[str, Any]:
        cfg, loop, earlier = runner.cfg, runner.train_loop, self.earlier.get("protocol", {})
        dataset, schedule = loop.dataloader.dataset.source, schedule_of(cfg)
        full_schedule = cfg.get("full_schedule", schedule)
        # Resuming on more CPU processes shrinks it; the record keeps the least.
        bn_batches = [size for size in (bn_batch(runner, runner.model), earlier.get("bn_batch")) if size]
        return {
            "global_batch": loop.global_batch,
            "bn_batch": min(bn_batches, default=None),
            "micro_batch": loop.dataloader.batch_size if loop.accumulation > 1 else earlier.get("micro_batch"),
            "steps": steps,
            "samples_seen": steps * loop.global_batch,
            "full_schedule": full_schedule,
            "follows_full_schedule": schedule == full_schedule and steps == loop.max_iters,
            "train_split": getattr(dataset, "split", None),
            "train_size": len(dataset),
            "train_digest": self.train_digest,
        }

    def _pretrained(self, runner: Any) -> dict[str, Any] | None:
        if whole_model := runner.message_hub.get_info("loaded_model"):  # through `load_from`
            return whole_model
        model = bare_model(runner)
        parts = [part.pretrained for part in model.modules() if isinstance(part, Backbone) and part.pretrained]
        if parts:
            return parts[0] | {"tensors_loaded": sum(part["tensors_loaded"] for part in parts)}
        foreign = runner.cfg.model.backbone.get("init_cfg")  # a stock backbone loads its own weights
        source = foreign.get("checkpoint") if isinstance(foreign, dict) else None
        return {"source": source, "sha256": None, "tensors_loaded": None} if source else None


def _training_data(runner: Any) -> str:
    dataset = runner.train_dataloader.dataset.source
    name = getattr(dataset, "name", type(dataset).__name__)
    if runner.cfg.get("task") == "pretraining" and hasattr(dataset, "root"):  # a folder has no other name
        name = "/".join(dataset.root.absolute().parts[-2:])
    return f"{name} ({len(dataset):,} images)"


def _data_behind(pretrained: dict[str, Any] | None) -> str | None:
    """Name the data behind starting weights that mmext trained itself."""
    if not (pretrained and pretrained["sha256"] and Path(pretrained["source"]).expanduser().is_file()):
        return None
    facts = read_checkpoint(pretrained["source"]).facts
    if "data" not in facts:
        return None
    before = facts["pretrained"] and (facts["pretraining_data"] or "other data")
    return f"{before}, then {facts['data']}" if before else facts["data"]


def _precision(wrapper: Any) -> str:
    if hasattr(wrapper, "loss_scaler"):
        return str(wrapper.cast_dtype or "float16").removeprefix("torch.")
    return "bfloat16" if isinstance(wrapper, BFloat16OptimWrapper) else "float32"
