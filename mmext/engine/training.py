"""`mmext train`: start or resume a run, evaluate it, and record it."""

import textwrap
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import get_world_size, is_main_process

from mmext.checkpoints import read_checkpoint
from mmext.engine import work_dir
from mmext.engine.checking import check, require_sound_data
from mmext.engine.config import configure_training, read_config
from mmext.engine.flags import Flags
from mmext.engine.hooks import CheckpointHook, FactsHook
from mmext.engine.launching import decided_by_first, process_group
from mmext.engine.recipe import differences, recipe_of
from mmext.engine.record import make_record, write_record
from mmext.engine.runner import Runner
from mmext.errors import UserError
from mmext.files import sha256, shipped_backbones


def train(flags: Flags) -> Path | None:
    """Return the path of the record; None on all processes but the first."""
    with process_group(flags.launcher), ExitStack() as held:
        cfg = _configured(flags, get_world_size())
        folder = Path(cfg.work_dir)
        decided_by_first(lambda: held.enter_context(work_dir.locked(folder)))
        decided_by_first(lambda: _require_vacant_or_resumed(cfg, flags))
        if checkpoint := decided_by_first(lambda: _checkpoint_to_resume(cfg, flags, set_aside=True)):
            cfg = _resuming(checkpoint, replace(flags, work_dir=cfg.work_dir), get_world_size())
        cfg.resume = False
        runner = Runner.from_cfg(cfg)
        _ = runner.train_loop, runner.val_loop  # every process loads its data sets now, while one checks the files
        decided_by_first(lambda: require_sound_data(runner, resumed=bool(checkpoint)))
        if checkpoint:
            runner.start_from(str(checkpoint), resume=True)
        runner.train()
        return write_record(_record(runner), folder) if is_main_process() else None


def require_no_problem(flags: Flags, processes: int, quick: bool) -> None:
    """`mmext check`. What is sound in itself must also fit the checkpoint that it would resume."""
    if problems := check(flags, processes, quick):
        listed = "".join(f"\n- {textwrap.indent(problem, '  ').lstrip()}" for problem in problems)
        raise UserError(f"{len(problems)} problem{'s' * (len(problems) > 1)}{listed}")
    cfg = _configured(flags, processes)
    if checkpoint := _checkpoint_to_resume(cfg, flags, set_aside=False):
        # Which half precision --amp means is known only on the job's own GPU.
        _resuming(checkpoint, flags, processes, unknown=["optim_wrapper.type"] * flags.amp)


def check_submission(flags: Flags, processes: int) -> None:
    """Refuse now what would stop the job after its wait in the queue. The job itself always resumes."""
    if isinstance(flags.resume, str):
        raise UserError("A queued job continues from its newest checkpoint. Give --resume no file.")
    _require_vacant_or_resumed(_configured(flags, processes), flags)
    require_no_problem(flags, processes, quick=True)


def _configured(flags: Flags, processes: int) -> Config:
    cfg = read_config(flags.config)
    configure_training(cfg, flags, processes)
    return cfg


def _holds_run(folder: Path) -> bool:
    return work_dir.holds_training(folder) or (folder / work_dir.RECORD).exists()


def _require_vacant_or_resumed(cfg: Config, flags: Flags) -> None:
    if not (flags.resume or cfg.get("resume")) and _holds_run(Path(cfg.work_dir)):
        raise UserError(f"{cfg.work_dir} already holds a run. Continue it with --resume, or choose another --work-dir.")


def _checkpoint_to_resume(cfg: Config, flags: Flags, set_aside: bool) -> Path | None:
    folder, saving = Path(cfg.work_dir), cfg.default_hooks.get("checkpoint") or {}
    if astray := [key for key in ("out_dir", "by_epoch") if saving.get(key)]:
        raise UserError(
            f"With default_hooks.checkpoint.{astray[0]}, --resume would find no checkpoint and start again. "
            "Remove it: checkpoints are saved by step, in the --work-dir."
        )
    if not (flags.resume or cfg.get("resume")):
        return None
    if not isinstance(flags.resume, str):
        newest = work_dir.newest_whole_checkpoint(folder, saving.get("filename_tmpl") or "iter_{}.pth", set_aside)
        if newest is None and (folder / work_dir.RECORD).exists():
            raise UserError(f"{folder} holds a result but no checkpoint to resume. Choose another --work-dir.")
        return newest
    path = Path(flags.resume)
    if not (path.is_file() and work_dir.is_whole(path)):
        raise UserError(f"--resume {path} is missing, cut off or damaged. Name another checkpoint.")
    if _holds_run(folder) and path.resolve().parent != folder.resolve():
        raise UserError(f"{folder} holds another run than {path}. Choose another --work-dir.")
    return path


def _resuming(path: Path, flags: Flags, processes: int, unknown: Sequence[str] = ()) -> Config:
    """Return the config that continues `path`, unless it would make this another experiment."""
    checkpoint = read_checkpoint(path)
    facts = checkpoint.facts
    if not (facts and "optimizer" in checkpoint.content):
        raise UserError(f"{path} holds no training state of mmext's. To start from it, pass it as --pretrained.")
    swapped = facts["swapped_backbone"] or ""
    known = swapped in shipped_backbones() or swapped.startswith("timm/")  # a checkpoint may name no file to run
    seed = facts["seed"] if flags.seed is None else flags.seed
    cfg = _configured(replace(flags, backbone=flags.backbone or (swapped if known else None), seed=seed), processes)

    then, now = facts["recipe"] | {"seed": facts["seed"]}, recipe_of(cfg) | {"seed": cfg.randomness.seed}
    now |= {key: then.get(key) for key in unknown}
    for name in ("mean", "std", "high_pass"):  # restored from the checkpoint where the config is silent
        prefix = f"model.data_preprocessor.{name}"
        if not any(key.startswith(prefix) for key in now):
            now |= {key: value for key, value in then.items() if key.startswith(prefix)}
    if flags.pretrained:
        before, given = facts["pretrained"] or {"source": "none", "sha256": None}, Path(flags.pretrained)
        if not (given.is_file() and sha256(given) == before["sha256"]):  # the file may have moved
            then["--pretrained"], now["--pretrained"] = before["source"], flags.pretrained
    if changed := differences(then, now):
        lines = "".join(f"\n  {line}" for line in changed[:8])
        raise UserError(f"{path} was trained with another recipe:{lines}\nUndo that, or choose another --work-dir.")
    return cfg


def _record(runner: Any) -> dict[str, Any]:
    facts = next(hook for hook in runner.hooks if isinstance(hook, FactsHook))
    record = make_record(runner, runner.val_loop, facts.facts(runner, runner.iter))
    saver = next((hook for hook in runner.hooks if isinstance(hook, CheckpointHook)), None)
    last = Path(saver.last_ckpt) if saver and saver.saved_step == runner.iter else None
    return record | {"checkpoint": last and {"path": str(last), "sha256": sha256(last)}}
