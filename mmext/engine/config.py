"""From a config's name and the flags to the config that runs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmext.engine.compose import LOADERS, use_backbone
from mmext.engine.flags import Flags
from mmext.engine.overrides import apply_overrides
from mmext.errors import UserError
from mmext.files import find_config


def read_config(name: str) -> Config:
    path = find_config(name)
    try:
        cfg = Config.fromfile(path)
    except UserError:
        raise
    except Exception as error:  # a config is the user's own code
        raise UserError(f"Cannot load {path}: {type(error).__name__}: {error}") from error
    if "task" not in cfg:
        raise UserError(f"{path} is not an mmext config. Start it with _base_ = 'mmext::<a shipped config>.py'.")
    # mmengine would otherwise run yapf over the whole config at every save.
    return Config(cfg._cfg_dict, cfg_text=cfg.text, filename=cfg.filename, format_python_code=False)


def configure(cfg: Config, flags: Flags) -> None:
    """Apply the flags. `--cfg-options` comes last, so that it overrides what follows from the others."""
    cfg.setdefault("full_schedule", schedule_of(cfg))
    if flags.backbone:
        use_backbone(cfg, flags.backbone)
        cfg.swapped_backbone = flags.backbone
    if flags.pretrained:
        scratch = flags.pretrained.lower() == "none"
        cfg.model.backbone.init_cfg = None if scratch else {"type": "Pretrained", "checkpoint": flags.pretrained}
    if flags.data_root:
        for dataset in datasets_of(cfg):
            dataset["data_root"] = flags.data_root
    if flags.iters:
        _shorten(cfg, flags.iters)
    if flags.seed is not None:
        cfg.randomness.seed = flags.seed
    if flags.deterministic:
        cfg.randomness.deterministic = True
    cfg.launcher = flags.launcher
    cfg.work_dir = flags.work_dir or cfg.get("work_dir") or _default_work_dir(cfg)
    if flags.batch_size:
        cfg.default_hooks.global_batch.size = flags.batch_size


def configure_training(cfg: Config, flags: Flags, processes: int = 1) -> None:
    configure(cfg, flags)
    _share_batch(cfg, processes, flags.micro_batch or cfg.get("micro_batch"))
    if flags.amp:
        bfloat16 = half_precision() == "bfloat16"
        cfg.optim_wrapper.type = "mmext.BFloat16OptimWrapper" if bfloat16 else "AmpOptimWrapper"
    if flags.compile:
        cfg.default_hooks.compile = {"type": "mmext.CompileHook"}
    apply_overrides(cfg, flags.cfg_options)
    for name in ("facts", "global_batch"):
        if not cfg.default_hooks.get(name):
            raise UserError(f"default_hooks.{name} cannot be removed: the run's record rests on it.")


def configure_testing(cfg: Config, flags: Flags) -> None:
    configure(cfg, flags)
    if flags.tta:
        if not cfg.get("tta_model"):
            raise UserError("--tta needs tta_model and tta_pipeline, which only segmentation configs have.")
        cfg.test_dataloader.dataset.pipeline, cfg.test_cfg.tta_model = cfg.tta_pipeline, cfg.tta_model
    if flags.amp:
        cfg.test_cfg.precision = half_precision()
    if flags.show_dir:
        cfg.default_hooks.overlays = {"type": "mmext.OverlayHook", "out_dir": flags.show_dir}
    apply_overrides(cfg, flags.cfg_options)


def half_precision() -> str:
    old_gpu = torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False)
    return "float16" if old_gpu else "bfloat16"


def schedule_of(cfg: Config) -> dict[str, Any]:
    return {
        "steps": cfg.train_cfg.get("max_iters"),
        "epochs": cfg.train_cfg.get("max_epochs"),
        "global_batch": cfg.default_hooks.global_batch.size,
    }


def datasets_of(cfg: Config) -> Iterator[dict[str, Any]]:
    """Yield the data sets' own configs, from inside any wrappers."""
    pending = [cfg[loader].dataset for loader in LOADERS if cfg.get(loader)]
    while pending:
        dataset = pending.pop()
        if inner := dataset.get("datasets") or ("dataset" in dataset and [dataset["dataset"]]):
            pending += inner
        else:
            yield dataset


def _default_work_dir(cfg: Config) -> str:
    swapped = f"+{cfg.backbone.replace('/', '_')}" if "swapped_backbone" in cfg else ""
    return str(Path("work_dirs", Path(cfg.filename).stem + swapped))


def _shorten(cfg: Config, steps: int) -> None:
    schedulers = cfg.get("param_scheduler") or []
    for scheduler in schedulers if isinstance(schedulers, list) else [schedulers]:
        if scheduler["type"] != "mmext.Schedule":
            raise UserError(
                f"--iters cannot shrink a {scheduler['type']} scheduler. Use mmext.Schedule, or set "
                "train_cfg.max_iters and the scheduler's own steps in the config."
            )
    cfg.train_cfg.update(max_iters=steps, max_epochs=None)


def _share_batch(cfg: Config, processes: int, micro_batch: int | None) -> None:
    batch = cfg.default_hooks.global_batch.size
    if batch % processes:
        raise UserError(
            f"{processes} processes cannot share a global batch of {batch}. "
            "Use a number of processes that divides it, or change --batch-size."
        )
    share = batch // processes
    at_once = min(micro_batch or share, share)
    if share % at_once:
        raise UserError(f"--micro-batch {at_once} does not divide a process's {share} images. Choose one that does.")
    cfg.micro_batch = micro_batch
    cfg.train_dataloader.batch_size, cfg.optim_wrapper.accumulative_counts = at_once, share // at_once
