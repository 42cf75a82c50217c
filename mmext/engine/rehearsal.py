"""Build a run's loop, optimiser and schedule as `train` will, with no log, folder or device."""

from collections.abc import Sequence
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

from mmengine.config import Config
from mmengine.logging import MMLogger

from mmext.engine.config import datasets_of
from mmext.engine.runner import Runner

# The rest choose a wrapper, and float16's cannot be built without a GPU.
_OPTIMISER_KEYS = ("optimizer", "constructor", "paramwise_cfg", "clip_grad")


class _Rehearsal(Runner):
    def __init__(self, cfg: Config, model: Any) -> None:
        self.cfg, self.model = cfg, model
        self.visualizer, self.logger = SimpleNamespace(), MMLogger.get_current_instance()
        self._seed, self._randomness_cfg, self.optim_wrapper = 0, cfg.randomness, cfg.optim_wrapper
        self._train_loop, self._train_dataloader = cfg.train_cfg, cfg.train_dataloader


def rehearse(cfg: Config, model: Any, processes: int, datasets: Sequence[tuple[dict[str, Any], Any]]) -> None:
    """Raise what `train` would. `datasets` pairs the config of each data set that could be read with that set."""
    cfg = deepcopy(cfg)
    cfg.val_dataloader = cfg.test_dataloader = None
    for settings in datasets_of(cfg):
        dataset = next((dataset for known, dataset in datasets if known == settings), None)
        if dataset is None:  # the loop needs its size
            return
        settings.clear()
        settings["type"] = lambda dataset=dataset: dataset
    cfg.train_dataloader.batch_size *= processes
    runner = _Rehearsal(cfg, model)
    _ = runner.train_loop  # it may set the rate
    runner.optim_wrapper = runner.build_optim_wrapper(
        {key: value for key, value in cfg.optim_wrapper.items() if key in _OPTIMISER_KEYS}
    )
    if cfg.get("param_scheduler"):
        runner.build_param_scheduler(cfg.param_scheduler)
