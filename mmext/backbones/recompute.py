"""Activation checkpointing that updates batch-norm statistics once."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint


def set_recomputed(module: nn.Module, enabled: bool) -> None:
    """Make `module` drop its activations and recompute them in the backward pass. Its keys stay the same."""
    if enabled:
        vars(module)["forward"] = partial(_recomputed_forward, module)
    else:
        vars(module).pop("forward", None)


def _recomputed_forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    forward = partial(type(module).forward, module)
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    args = tuple(list(arg) if isinstance(arg, list) else arg for arg in args)  # DenseNet extends its lists
    calls: list[None] = []

    def counting_once(*args: Any, **kwargs: Any) -> Any:
        # Asked in here, because a block that breaks the graph, as SyncBN does, runs as plain Python after all.
        if torch.compiler.is_compiling():  # the compiler replays no side effects
            return forward(*args, **kwargs)
        calls.append(None)
        with statistics_kept(module) if len(calls) > 1 else nullcontext():
            return forward(*args, **kwargs)

    return checkpoint(counting_once, *args, use_reentrant=False, **kwargs)


def gelu_then(layer: nn.Module, x: Tensor) -> Tensor:
    """Return `layer(gelu(x))`, keeping `x` alone for the backward pass.

    Only the GELU runs again: the checkpoint stops once it has the layer's input.
    """
    if not (torch.is_grad_enabled() and x.requires_grad):
        return layer(F.gelu(x))
    return checkpoint(lambda x: layer(F.gelu(x)), x, use_reentrant=False, preserve_rng_state=False)


@contextmanager
def statistics_kept(module: nn.Module) -> Iterator[None]:
    """Let `module`'s batch norms use batch statistics without recording them."""
    norms = [m for m in module.modules() if isinstance(m, _BatchNorm)]
    before = [(norm.momentum, norm.num_batches_tracked) for norm in norms]
    for norm in norms:
        norm.momentum, norm.num_batches_tracked = 0.0, torch.zeros((), dtype=torch.long)
    try:
        yield
    finally:
        for norm, (momentum, count) in zip(norms, before, strict=True):
            norm.momentum, norm.num_batches_tracked = momentum, count
