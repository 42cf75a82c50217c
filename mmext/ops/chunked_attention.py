"""Attention over many keys, whose memory stays linear in their number."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from mmext.ops.products import even_share, is_eager_cpu_float32, outer_sum, times_transposed

_LEAST_SCORES, _CHUNK_SCORES = 2**21, 2**23


def attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Return `scaled_dot_product_attention` of (N, heads, tokens, width) tensors.

    On a CPU, torch's fused kernel multiplies with MKL, at half of oneDNN's speed on AMD processors.
    """
    if is_eager_cpu_float32(queries) and queries.shape[2] * keys.shape[2] >= _LEAST_SCORES:
        return _ChunkedAttention.apply((queries * scale).contiguous(), keys.contiguous(), values.contiguous())
    return F.scaled_dot_product_attention(queries, keys, values, scale=scale)


def _chunks(queries: Tensor, keys: Tensor) -> Iterator[tuple[tuple[int, int], tuple[int, int, slice], Tensor]]:
    """Yield the index of a head, that of some of its queries, and their weights on its keys."""
    images, heads, count, _ = queries.shape
    step = even_share(count, max(1, _CHUNK_SCORES // keys.shape[2]))
    for image, head, first in itertools.product(range(images), range(heads), range(0, count, step)):
        rows = image, head, slice(first, first + step)
        yield (image, head), rows, times_transposed(queries[rows], keys[image, head]).softmax(1)


class _ChunkedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        out, values_by_column = values.new_empty(*queries.shape[:3], values.shape[3]), values.mT.contiguous()
        for head, rows, weights in _chunks(queries, keys):
            out[rows] = times_transposed(weights, values_by_column[head])
        ctx.save_for_backward(queries, keys, values, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        queries, keys, values, out = ctx.saved_tensors
        grad, keys_by_column = grad.contiguous(), keys.mT.contiguous()
        expected = (grad * out).sum(3, keepdim=True)  # each query's mean of its weights' gradients
        for_queries, for_keys, for_values = map(torch.zeros_like, (queries, keys, values))
        for head, rows, weights in _chunks(queries, keys):
            for_values[head] += outer_sum(weights, grad[rows])
            for_scores = times_transposed(grad[rows], values[head]).sub_(expected[rows]).mul_(weights)
            for_keys[head] += outer_sum(for_scores, queries[rows])
            for_queries[rows] = times_transposed(for_scores, keys_by_column[head])
        return for_queries, for_keys, for_values
