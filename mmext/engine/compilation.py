"""torch.compile for the parts of a model that are plain tensor arithmetic."""

import torch
from torch import nn

from mmext.compat.ddp_graphs import keep_graphs_whole

# Sampling, NMS and the bookkeeping around them would only break the graph, at every image anew.
_DENSE_PARTS = ("backbone", "neck", "decode_head", "auxiliary_head")


def compile_dense_parts(model: nn.Module) -> None:
    """Compile in place, so that the state-dict keys stay the same."""
    keep_graphs_whole()
    for name in _DENSE_PARTS:
        part = getattr(model, name, None)
        for module in part if isinstance(part, nn.ModuleList) else [part] if part else []:
            if name.endswith("head"):  # mmseg calls a head's forward directly
                module.forward = torch.compile(module.forward)
            else:
                module.compile()
