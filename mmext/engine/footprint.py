"""Predict a training step's memory from one forward pass that keeps nothing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from mmext.backbones import Backbone
from mmext.backbones.recompute import statistics_kept

# Gradients and temporaries that are alive beside the saved activations, in multiples of the largest one.
_WORKING_COPIES = 4
_MARGIN = 1.1


@dataclass
class Footprint:
    """Bytes that the backward pass needs."""

    saved: int = 0
    largest: int = 0
    in_blocks: list[int] = field(default_factory=list)  # what each recomputable block adds to its input

    def peak(self, scale: float, checkpointing: bool) -> int:
        """Return the peak for `scale` times the measured batch."""
        spared = sum(self.in_blocks) - max(self.in_blocks, default=0) if checkpointing else 0
        return int(_MARGIN * scale * (self.saved - spared + _WORKING_COPIES * self.largest))


@contextmanager
def measured(model: nn.Module) -> Iterator[Footprint]:
    """Count, and drop, what forward passes of `model` save. Its weights and statistics stay as they are."""
    footprint, starts = Footprint(), []
    # A weak reference tells a storage from a later one at the same address, and keeps no data alive.
    seen = {StorageWeakRef(parameter.untyped_storage()) for parameter in model.parameters()}

    def count(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if (reference := StorageWeakRef(storage)) not in seen:
            seen.add(reference)
            footprint.saved += storage.nbytes()
            footprint.largest = max(footprint.largest, storage.nbytes())

    def enter(_block: nn.Module, inputs: Any) -> None:
        for tensor in inputs:
            if isinstance(tensor, Tensor):
                count(tensor)  # a recomputed block still keeps its input
        starts.append(footprint.saved)

    def leave(*_: Any) -> None:
        footprint.in_blocks.append(footprint.saved - starts.pop())

    with ExitStack() as stack:
        for part in backbones_in(model):
            for block in map(part.get_submodule, part.block_names()):
                stack.enter_context(block.register_forward_pre_hook(enter))
                stack.enter_context(block.register_forward_hook(leave))
        stack.enter_context(statistics_kept(model))
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(count, lambda _: torch.empty(0)))
        yield footprint


def backbones_in(model: nn.Module) -> list[Backbone]:
    """The backbone, and a C4 detector's last stage."""
    return [module for module in model.modules() if isinstance(module, Backbone)]
