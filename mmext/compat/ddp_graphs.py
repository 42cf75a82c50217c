"""Under DistributedDataParallel, torch.compile cuts a graph at each bucket of gradients.

It then compiles each piece for other strides than the last one gives, and a channels-last network fails.
"""

import torch


def keep_graphs_whole() -> None:
    torch._dynamo.config.optimize_ddp = False
