"""Decide before step 1 whether training fits, and whether it needs activation checkpointing."""

import itertools
import math
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.hooks import Hook
from torch.nn import functional as F

from mmext.compat.allocator import keep_freed_memory
from mmext.engine.footprint import backbones_in, measured
from mmext.engine.loops import bare_model
from mmext.engine.machine import free_memory, peak_memory
from mmext.errors import UserError
from mmext.registry import HOOKS

_GIB = 2**30
_PROBED_IMAGES = 2  # the least that every batch norm accepts
_SIZED_IMAGES = 48  # drawn to find how large the augmentation makes an image
_FIXED_BYTES = _GIB // 2  # kernels' workspaces and the batches in flight
_STATES_PER_PARAMETER = 3  # the gradient and AdamW's two moments
_ROOM_TO_FRAGMENT = 2.0
_ROOM_FOR_LARGER_IMAGES = 2.0


@HOOKS.register_module()
class MemoryHook(Hook):
    """Switches activation checkpointing on if memory needs it, and refuses a run that cannot fit.

    Args:
        limit_gib: Plan for at most this much free memory, as on a device that other jobs will share.
    """

    priority = "VERY_HIGH"

    def __init__(self, limit_gib: float | None = None) -> None:
        self.limit = limit_gib * _GIB if limit_gib else float("inf")

    def before_train(self, runner: Any) -> None:
        self.first_step = runner.iter
        if runner.iter >= runner.max_iters:
            return
        model, at_once = bare_model(runner).train(), runner.train_dataloader.batch_size
        free = min(free_memory(), self.limit)
        samples = self._largest_samples(runner)
        with measured(model) as footprint, runner.optim_wrapper.optim_context(model):
            model(**model.data_preprocessor(runner.train_dataloader.collate_fn(samples), True), mode="loss")
        states = _STATES_PER_PARAMETER - 2 * bool(runner.optim_wrapper.optimizer.state)  # resuming loads two
        fixed = _FIXED_BYTES + states * sum(p.nbytes for p in model.parameters() if p.requires_grad)
        plain, least = (fixed + footprint.peak(at_once / len(samples), on) for on in (False, True))

        # Recomputing a synchronised norm is a collective call, so all processes must decide alike.
        shortage = torch.tensor((plain > free) + (least > free))
        all_reduce(shortage, "max")
        if shortage == 2:
            last_cure = "--micro-batch N (batch norm then sees N images, which changes the result)"
            raise UserError(
                f"A step on {at_once} images needs about {least / _GIB:.1f} GiB even with activation "
                f"checkpointing, and {free / _GIB:.1f} GiB is free. Use more devices, --amp, or "
                f"{'a smaller --batch-size' if runner.cfg.get('task') == 'pretraining' else last_cure}."
            )
        if shortage:
            for part in backbones_in(model):
                part.set_activation_checkpointing(True)
        checkpointing = bool(shortage) or bool(runner.cfg.model.backbone.get("with_cp"))
        needed = least if shortage else plain
        if not torch.cuda.is_available() and _ROOM_TO_FRAGMENT * needed < free:
            keep_freed_memory()
        runner.message_hub.update_info("activation_checkpointing", checkpointing)
        runner.logger.info(
            f"A step needs about {needed / _GIB:.1f} GiB of the {free / _GIB:.1f} GiB free; "
            f"activation checkpointing is {'on' if checkpointing else 'off'}."
        )

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        # The first step's search for kernels borrows whatever is free, which is no cost of the model's.
        if runner.iter == self.first_step + 1 and torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()

    def after_test_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        # Augmented views are held at the image's own size, so the first image says little of the rest.
        if batch_idx == 0 and not (torch.cuda.is_available() or getattr(runner.test_loop, "tta_model", None)):
            needed = _ROOM_FOR_LARGER_IMAGES * peak_memory()
            if _ROOM_TO_FRAGMENT * needed < min(free_memory(), self.limit):
                keep_freed_memory()

    def _largest_samples(self, runner: Any) -> list[Any]:
        """Return a few of the coming samples, as large as a batch of them can get."""
        loader = runner.train_dataloader
        probed = min(_PROBED_IMAGES, loader.batch_size)
        if runner.cfg.get("task") != "detection":  # the other tasks crop to one size
            return [loader.dataset[ticket] for ticket in itertools.islice(loader.sampler, probed)]
        remaining = (runner.max_iters - runner.iter) * runner.train_loop.accumulation * loader.batch_size
        tickets = list(itertools.islice(loader.sampler, min(_SIZED_IMAGES, remaining)))
        sizes = [tuple(loader.dataset[ticket]["inputs"].shape[1:]) for ticket in tickets]
        if probed == 1:
            return [loader.dataset[tickets[sizes.index(max(sizes, key=math.prod))]]]
        height, width = map(max, zip(*sizes, strict=True))  # a batch is padded to its tallest and widest
        samples = [loader.dataset[ticket] for ticket in tickets[:probed]]
        for sample in samples:
            _, h, w = sample["inputs"].shape
            sample["inputs"] = F.pad(sample["inputs"], (0, width - w, 0, height - h))
        return samples
