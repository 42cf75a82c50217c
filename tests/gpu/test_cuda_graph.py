import pytest
import torch

from mmext.ops import depthwise_conv2d
from tests.helpers import relative_error
from tests.ops.test_depthwise import operands
from tests.ops.test_depthwise_trials import KERNEL, SHAPE, TF32_TOLERANCE, trials  # noqa: F401


@pytest.mark.parametrize(("method", "warm_up"), [("triton", "triton"), ("auto", "auto"), ("auto", "torch")])
def test_a_cuda_graph_captures_it_whether_or_not_a_choice_was_made(method, warm_up, trials):  # noqa: F811
    inputs = operands(SHAPE, KERNEL, torch.channels_last, device="cuda")

    def passes(method):
        y = depthwise_conv2d(*inputs, method)
        return y.detach(), *torch.autograd.grad(y.square().sum(), inputs)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        passes(warm_up)
    with torch.cuda.graph(graph, stream=stream):
        captured = passes(method)
    inputs[0].detach().normal_()
    graph.replay()
    assert len(trials()) == (warm_up == "auto")
    assert all(relative_error(*pair) < 2 * TF32_TOLERANCE for pair in zip(captured, passes("torch"), strict=True))
