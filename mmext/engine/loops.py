"""A training loop that counts optimiser steps and can seek, and evaluation that saves its predictions."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import barrier, broadcast, get_rank, get_world_size
from mmengine.model import is_model_wrapper
from mmengine.registry import DATASETS
from mmengine.runner import BaseLoop

from mmext.compat.workers import shielded_batches
from mmext.data.sampler import SeededDataset, derived_seed, seed_host_generators
from mmext.engine.compose import class_heads
from mmext.engine.inference import in_inference_form
from mmext.engine.signals import agreed_stop
from mmext.errors import Interrupted, UserError
from mmext.evaluation import SavedPredictionsMetric
from mmext.registry import LOOPS


def bare_model(runner: Any) -> Any:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def introduce(dataset: Any, runner: Any) -> None:
    """Show the data set's classes to the visualiser, and check that the heads have as many."""
    runner.visualizer.dataset_meta = dataset.metainfo
    classes = len(dataset.metainfo.get("classes") or ())
    for head in class_heads(runner.cfg.get("model", {})):
        if classes and head["num_classes"] != classes:
            raise UserError(
                f"The model's {head.get('type', 'head')} has num_classes={head['num_classes']}, but the data "
                f"set has {classes} classes. State the classes once, through use_data."
            )


def _stop_if_asked(runner: Any, save: bool) -> None:
    if name := agreed_stop():
        if save:
            runner.call_hook("save_now")
        barrier()  # a launcher kills the others once one process leaves
        raise Interrupted(f"Stopped by {name} after step {runner.iter}. Continue with --resume.")


@LOOPS.register_module()
class TrainLoop(BaseLoop):
    """One iteration is one optimiser step, however many micro-batches it accumulates.

    Every random draw follows from the seed and the step, so a checkpoint needs no generator state.

    Args:
        max_iters: Optimiser steps.
        max_epochs: Passes over the data, in place of `max_iters`.
        val_interval: Steps between validations. The last step is always validated.
    """

    epoch, _epoch, max_epochs = 0, 0, 1  # as in mmengine's iteration-based loop

    def __init__(
        self,
        runner: Any,
        dataloader: dict[str, Any],
        max_iters: int | None = None,
        max_epochs: float | None = None,
        val_interval: int | None = None,
        val_begin: int = 1,
    ) -> None:
        if dataloader["sampler"]["type"] != "mmext.SeekableSampler" or dataloader.get("batch_sampler"):
            raise UserError("mmext.TrainLoop needs train_dataloader.sampler.type='mmext.SeekableSampler' alone.")
        # Taken back from the optimiser's config until `run`, since the runner would count it in steps.
        self.accumulation = runner.optim_wrapper.pop("accumulative_counts", 1)
        self.global_batch = dataloader["batch_size"] * self.accumulation * get_world_size()
        dataset = SeededDataset(DATASETS.build(dataloader["dataset"]))
        sampler = {**dataloader["sampler"], "global_batch": self.global_batch}
        super().__init__(runner, suited_to_machine({**dataloader, "dataset": dataset, "sampler": sampler}))
        introduce(dataset, runner)
        self.max_iters = max_iters or math.ceil((max_epochs or 0) * len(dataset) / self.global_batch)
        if self.max_iters < 1 or (max_iters and max_epochs):
            raise UserError("train_cfg needs a positive max_iters or max_epochs, and the other set to None.")
        self.val_interval, self.val_begin = val_interval, val_begin
        self._iter, self.stop_training = 0, False

    @property
    def iter(self) -> int:
        return self._iter

    def run(self) -> Any:
        runner, wrapper = self.runner, self.runner.optim_wrapper
        wrapper._accumulative_counts = self.accumulation
        wrapper.initialize_count_status(runner.model, *(n * self.accumulation for n in (self.iter, self.max_iters)))
        self.dataloader.sampler.start_step = self.iter
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        with shielded_batches(self.dataloader) as self.batches:
            while self.iter < self.max_iters and not self.stop_training:
                _stop_if_asked(runner, save=True)
                self.run_iter(list(itertools.islice(self.batches, self.accumulation)))
                due = self.val_interval and self.iter % self.val_interval == 0 and self.iter >= self.val_begin
                if due and self.iter < self.max_iters and runner.val_loop:
                    self._save_and_validate()
        self._save_and_validate()
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def _save_and_validate(self) -> None:
        self.runner.call_hook("save_now")  # a stop cannot save while the inference form is swapped in
        if self.runner.val_loop:
            self.runner.val_loop.run()

    def run_iter(self, micro_batches: list[Any]) -> None:
        runner = self.runner
        runner.model.train()
        runner.call_hook("before_train_iter", batch_idx=self.iter, data_batch=micro_batches[0])
        seed = derived_seed(runner.seed, self.iter, self.global_batch + get_rank())  # past the samples' seeds
        seed_host_generators(seed)
        if torch.cuda.is_available():
            torch.cuda.manual_seed(seed)
        logs = [runner.model.train_step(batch, optim_wrapper=runner.optim_wrapper) for batch in micro_batches]
        outputs = {name: sum(log[name].detach() for log in logs) / len(logs) for name in logs[0]}
        runner.call_hook("after_train_iter", batch_idx=self.iter, data_batch=micro_batches[0], outputs=outputs)
        self._iter += 1


@LOOPS.register_module()
class PretrainLoop(TrainLoop):
    """A contrastive run, in which the batch is part of the loss. A rate of None follows from the batch."""

    def __init__(self, runner: Any, **options: Any) -> None:
        if runner.cfg.get("micro_batch") or runner.optim_wrapper.get("accumulative_counts", 1) > 1:
            raise UserError(
                "--micro-batch cannot stand in for a contrastive batch, since accumulating adds no negatives. "
                "Use more devices, --amp, or a smaller --batch-size; the rate follows it."
            )
        super().__init__(runner, **options)
        if not 2 <= self.global_batch <= (images := len(self.dataloader.dataset)):
            raise UserError(
                f"A contrastive batch needs at least 2 different images, but this one is {self.global_batch} and "
                f"there are {images} images. Change --batch-size."
            )
        optimizer = runner.optim_wrapper["optimizer"]
        if optimizer["lr"] is None:  # SimCLR's two rules, which meet at a batch of 4096
            optimizer["lr"] = max(0.3 * self.global_batch / 256, 0.075 * math.sqrt(self.global_batch))


def suited_to_machine(dataloader: dict[str, Any]) -> dict[str, Any]:
    """Default to loader workers only where they overlap with a GPU; on a CPU they would take its cores."""
    on_gpu = get_device() != "cpu"
    settings = {"num_workers": 4 if on_gpu else 0, "pin_memory": on_gpu, **dataloader}
    of_workers = () if settings["num_workers"] else ("persistent_workers", "prefetch_factor", "timeout")
    return {key: value for key, value in settings.items() if key not in of_workers}


class EvaluationLoop(BaseLoop):
    """Runs the backbone's inference form, and gives our metrics their data set and folder.

    Args:
        precision: "float32", "bfloat16" or "float16".
        tta_model: The config of a model that merges augmented views.
    """

    stage: str

    def __init__(
        self,
        runner: Any,
        dataloader: dict[str, Any],
        evaluator: Any,
        precision: str = "float32",
        tta_model: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(runner, suited_to_machine(dataloader))
        self.precision, self.tta_model = precision, tta_model
        dataset = self.dataloader.dataset
        introduce(dataset, runner)
        self.evaluator = runner.build_evaluator(evaluator)
        self.evaluator.dataset_meta = dataset.metainfo
        for metric in self.evaluator.metrics:
            if isinstance(metric, SavedPredictionsMetric):
                metric.bind(dataset, Path(runner.work_dir))
        self.metrics: dict[str, float] = {}

    @torch.no_grad()
    def run(self) -> dict[str, float]:
        runner, stage = self.runner, self.stage
        runner.call_hook(f"before_{stage}")
        runner.call_hook(f"before_{stage}_epoch")
        dtype = getattr(torch, self.precision)
        with self._inference_model() as model, shielded_batches(self.dataloader) as batches:
            for index, batch in enumerate(batches):
                if stage == "val":
                    _stop_if_asked(runner, save=False)
                runner.call_hook(f"before_{stage}_iter", batch_idx=index, data_batch=batch)
                with torch.autocast(get_device(), dtype, enabled=dtype != torch.float32):
                    outputs = getattr(model, f"{stage}_step")(batch)
                self.evaluator.process(data_samples=outputs, data_batch=batch)
                runner.call_hook(f"after_{stage}_iter", batch_idx=index, data_batch=batch, outputs=outputs)
        self.metrics = self.evaluator.evaluate(len(self.dataloader.dataset))
        runner.call_hook(f"after_{stage}_epoch", metrics=self.metrics)
        runner.call_hook(f"after_{stage}")
        return self.metrics

    @contextmanager
    def _inference_model(self) -> Iterator[Any]:
        model = bare_model(self.runner).eval()
        if get_world_size() > 1:
            for buffer in model.buffers():  # unsynchronised norms differ, and the checkpoint holds rank 0's
                broadcast(buffer)
        only_ours = all(isinstance(metric, SavedPredictionsMetric) for metric in self.evaluator.metrics)
        trained, tuning = model.backbone, torch.backends.cudnn.benchmark
        torch.backends.cudnn.benchmark = False  # cuDNN would tune, and torch compile, again for each size of image
        try:
            with torch.compiler.set_stance("force_eager"):
                yield in_inference_form(model, self.tta_model, keeps_logits=not only_ours)
        finally:
            model.backbone, model.keeps_logits, torch.backends.cudnn.benchmark = trained, True, tuning


@LOOPS.register_module()
class ValLoop(EvaluationLoop):
    stage = "val"


@LOOPS.register_module()
class TestLoop(EvaluationLoop):
    stage = "test"
