from functools import partial
from types import SimpleNamespace

import torch
from torch import nn
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from mmext.engine.compilation import compile_dense_parts


def test_inductor_orders_symbolic_channels_last_strides():
    from torch._inductor import ir

    sizes = ShapeEnv()
    height, width = (sizes.create_symbol(size, ConstantSource(f"side{size}")) for size in (96, 130))
    row = 8 * (width // 4)
    with ir.V.set_graph_handler(SimpleNamespace(sizevars=SimpleNamespace(shape_env=sizes))):
        assert ir.get_stride_order([(height // 4) * row, 1, row, 8]) == [3, 0, 2, 1]


@torch._dynamo.config.patch(optimize_ddp=True)
def test_a_distributed_model_is_not_cut_at_its_buckets(monkeypatch):
    graphs = []
    backend = lambda graph, _inputs: graphs.append(graph) or graph  # noqa: E731
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    wrapper = SimpleNamespace(bucket_bytes_cap=2**20)
    monkeypatch.setattr(nn.parallel.DistributedDataParallel, "_active_ddp_module", wrapper)
    head = nn.Sequential(*(nn.Linear(600, 600) for _ in range(3)))  # each fills a bucket
    compile_dense_parts(SimpleNamespace(decode_head=head))
    head(torch.ones(2, 600))
    assert len(graphs) == 1
