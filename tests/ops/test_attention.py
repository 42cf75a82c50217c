from unittest import mock

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from mmext.ops import attention, chunked_attention
from tests.helpers import relative_error


@given(st.integers(1, 3), st.integers(1, 70), st.integers(2, 40), st.sampled_from([1, 500, 10**6]))
def test_chunks_give_the_fused_kernels_value_and_gradients(heads, queries, keys, chunk_scores):
    torch.manual_seed(0)
    shapes = (queries, 8), (keys, 8), (keys, 5)
    inputs = [torch.randn(2, count, heads, width).transpose(1, 2).requires_grad_() for count, width in shapes]
    with mock.patch.multiple(chunked_attention, _LEAST_SCORES=0, _CHUNK_SCORES=chunk_scores):
        actual, grad = attention(*inputs, scale=0.3), torch.randn(2, heads, queries, 5)
        ours = actual, *torch.autograd.grad(actual, inputs, grad)
    assert "Chunked" in actual.grad_fn.name()
    expected = F.scaled_dot_product_attention(*(x.double() for x in inputs), scale=0.3).float()
    assert max(map(relative_error, ours, (expected, *torch.autograd.grad(expected, inputs, grad)))) < 1e-5


def test_autocast_keeps_the_fused_kernel():
    x = torch.randn(1, 1, 2048, 8, requires_grad=True)
    assert "Chunked" in attention(x, x, x, 1).grad_fn.name()
    with torch.autocast("cpu"):
        assert attention(x, x, x, 1).dtype == torch.bfloat16
