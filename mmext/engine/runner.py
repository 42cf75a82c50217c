"""mmengine's Runner, with strict loading, atomic saving and distributed training on CPUs."""

import logging
from pathlib import Path
from typing import Any

import torch
from mmengine import runner as stock
from mmengine.dist import master_only
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import nn

from mmext.checkpoints import load_model, read_checkpoint
from mmext.engine.loops import bare_model
from mmext.engine.overrides import STOCK_HOOKS
from mmext.errors import Stop, UserError
from mmext.files import replacing


class Runner(stock.Runner):
    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        """Leave the environment, the config and the hooks' order to the log file: they fill ten screens."""
        console = self.logger.handlers[0]
        console.addFilter(_is_news)
        super()._log_env(env_cfg)

    def build_logger(self, *args: Any, **kwargs: Any) -> Any:
        """Also log which kernels the operators choose. They know nothing of mmengine."""
        logger, of_operators = super().build_logger(*args, **kwargs), logging.getLogger("mmext.ops")
        of_operators.handlers = logger.handlers
        of_operators.setLevel(logging.INFO)
        return logger

    def dump_config(self) -> None:
        source = Path(self.cfg.filename)
        if source.resolve() != Path(self.work_dir, source.name).resolve():  # the dump would replace the user's file
            super().dump_config()

    def register_default_hooks(self, hooks: dict[str, Any]) -> None:
        """Let None remove any default hook; mmengine allows that only for its own."""
        super().register_default_hooks({k: v for k, v in hooks.items() if v is not None or k in STOCK_HOOKS})

    def start_from(self, checkpoint: str, resume: bool) -> None:
        """Set outside the config, so that its dump still describes the run from its beginning."""
        self._load_from, self._resume = checkpoint, resume

    def _init_model_weights(self) -> None:
        if self._load_from is None:  # otherwise a strict load replaces them all
            super()._init_model_weights()

    def build_model(self, model: Any) -> nn.Module:
        try:
            return super().build_model(model)
        except TypeError as error:
            raise UserError(f"Cannot build the config's model: {error}") from error

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        try:
            return super().build_optim_wrapper(optim_wrapper)
        except (TypeError, ValueError) as error:
            raise UserError(f"Cannot build the config's optim_wrapper: {error}") from error

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if not self.distributed or model_wrapper_cfg:
            return super().wrap_model(model_wrapper_cfg, model)
        # torch synchronises batch norm on GPUs only.
        model = model.cuda() if torch.cuda.is_available() else revert_sync_batchnorm(model)
        unused = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(module=model, broadcast_buffers=False, find_unused_parameters=unused)

    def load_checkpoint(self, filename: str, *_args: Any, **_kwargs: Any) -> dict[str, Any]:
        checkpoint = read_checkpoint(filename)
        content = checkpoint.content
        if not isinstance(content.get("meta"), dict):
            content = content | {"meta": {}}
        content["meta"].pop("config", None)  # mmengine would execute it on resuming
        self.call_hook("after_load_checkpoint", checkpoint=content)
        checkpoint.state = content.get("state_dict", checkpoint.state)  # an EMA hook swaps it
        load_model(bare_model(self), checkpoint)
        if not self._resume:
            loaded = {
                "source": filename,
                "sha256": checkpoint.sha256,
                "tensors_loaded": len(checkpoint.state),
            }
            self.message_hub.update_info("loaded_model", loaded)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return content

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        path = Path(out_dir, filename)
        try:
            with replacing(path) as partial:
                super().save_checkpoint(out_dir, partial.name, *args, **kwargs)
        except OSError as error:
            raise Stop(
                f"Could not save {path}: {error.strerror}. Earlier checkpoints are whole: "
                "make room and continue with --resume."
            ) from error


_ROUTINE = (
    "\n---",
    "Config:",
    "Hooks will be executed",
    "Distributed training is not used",
    '"FileClient" will be deprecated',
    '"HardDiskBackend" is the alias',
    "Exp name:",
)


def _is_news(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(_ROUTINE)
