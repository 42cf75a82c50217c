"""Save on request, and delete an old checkpoint only once its successor is whole."""

from pathlib import Path
from typing import Any

from mmengine import hooks as stock
from mmengine.dist import is_main_process

from mmext.engine.hooks.finite import is_diverging
from mmext.engine.work_dir import numbered_checkpoints
from mmext.registry import HOOKS


@HOOKS.register_module()
class CheckpointHook(stock.CheckpointHook):
    """mmengine's hook, by iteration. It saves nothing while the loss is not finite."""

    def __init__(self, max_keep_ckpts: int = -1, by_epoch: bool = False, **options: Any) -> None:
        super().__init__(by_epoch=by_epoch, **options)
        self.kept, self.saved_step = max_keep_ckpts, 0

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        resumed_here = Path(self.out_dir, self.filename_tmpl.format(runner.iter))
        if runner.iter and resumed_here.is_file():
            self.saved_step, self.last_ckpt = runner.iter, str(resumed_here)

    def save_now(self, runner: Any) -> None:
        """Called between steps, before a stop or a validation, and after the last step."""
        if runner.iter != self.saved_step and (self.save_last or runner.iter < runner.max_iters):
            self._save_checkpoint_with_step(runner, runner.iter, {"epoch": 0, "iter": runner.iter})

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not is_diverging(runner):  # such saves would rotate the earlier checkpoints away
            super().after_train_iter(runner, batch_idx, data_batch, outputs)

    def _save_checkpoint_with_step(self, runner: Any, step: int, meta: dict[str, Any]) -> None:
        super()._save_checkpoint_with_step(runner, step, meta)
        self.saved_step = step
        if self.kept > 0 and is_main_process():
            saved = numbered_checkpoints(Path(self.out_dir), self.filename_tmpl)
            for old in [path for number, path in saved.items() if number <= step][: -self.kept]:
                old.unlink()

    def _save_best_checkpoint(self, runner: Any, metrics: dict[str, float]) -> None:
        if not self.save_best:
            return
        # mmengine deletes the best checkpoint that it knows of before it writes a better one.
        before = self._best_paths(runner)
        self.best_ckpt_path, self.best_ckpt_path_dict = None, dict.fromkeys(self.key_indicators)
        super()._save_best_checkpoint(runner, metrics)
        if is_main_process():
            for superseded in before - self._best_paths(runner):
                Path(superseded).unlink(missing_ok=True)

    @staticmethod
    def _best_paths(runner: Any) -> set[str]:
        return {path for key, path in runner.message_hub.runtime_info.items() if key.startswith("best_ckpt")}
