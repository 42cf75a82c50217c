"""Let a matrix product that stands in for a convolution use TF32 exactly when the convolution would.

By default torch allows TF32 for convolutions and forbids it for matrix products.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


@contextmanager
def precision_of_convolutions() -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    matmul.fp32_precision = "tf32" if torch.backends.cudnn.conv.fp32_precision == "tf32" else "ieee"  # type: ignore[attr-defined]
    try:
        yield
    finally:
        matmul.fp32_precision = before


# An operator, so that the switch also holds in the backward pass and under torch.compile.
@torch.library.custom_op("mmext::resample", mutates_args=())
def resample(matrix: Tensor, batch: Tensor) -> Tensor:
    """Return the constant (M, K) `matrix` times each (K, N) of `batch`, at the precision of convolutions."""
    with precision_of_convolutions(), torch.autocast(batch.device.type, enabled=False):
        return torch.bmm(matrix.to(batch.dtype).expand(len(batch), -1, -1), batch)


@resample.register_fake
def _shape(matrix: Tensor, batch: Tensor) -> Tensor:
    return batch.new_empty(batch.shape[0], matrix.shape[0], batch.shape[2])


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])


resample.register_autograd(lambda ctx, grad: (None, resample(ctx.saved_tensors[0].T, grad)), setup_context=_remember)
