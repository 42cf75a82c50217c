"""One encoder for all views, a projector, and SimCLR's loss."""

from itertools import pairwise
from typing import Any

import torch
from mmengine.dist import all_gather, all_reduce, get_rank, get_world_size
from mmengine.model import BaseModel
from mmengine.registry import MODELS as ANY_MODEL
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.compat.precision import widened
from mmext.heads.fitting import FitsBackbone
from mmext.registry import MODELS


class _Gather(torch.autograd.Function):
    """Join all processes' rows. A row's gradient is the sum of what every process's loss gives it."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        return torch.cat(all_gather(rows.contiguous()))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        total = grad.clone(memory_format=torch.contiguous_format)
        all_reduce(total)
        return total.chunk(get_world_size())[get_rank()]


def nt_xent(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Return the loss of telling each row's partner from all other rows, of both views and all processes."""
    with torch.autocast(first.device.type, enabled=False):
        local = F.normalize(widened(torch.cat([first, second])), dim=1)
        logits = local @ _Gather.apply(local).T / temperature
        own = torch.arange(len(local), device=local.device) + get_rank() * len(local)
        return F.cross_entropy(logits.scatter(1, own[:, None], -torch.inf), own.roll(len(first)))


def _projector(widths: list[int]) -> nn.Sequential:
    layers: list[Any] = []
    for source, target in pairwise(widths):
        layers += [nn.Linear(source, target, bias=False), nn.BatchNorm1d(target), nn.ReLU()]
    layers[-2].bias = None
    return nn.Sequential(*layers[:-1])


class _Siamese(BaseModel):
    def __init__(
        self,
        backbone: dict[str, Any],
        data_preprocessor: dict[str, Any],
        hidden_width: int = 2048,
        embedding_width: int = 128,
        temperature: float = 0.1,
    ) -> None:
        super().__init__(data_preprocessor)
        self.backbone = ANY_MODEL.build(backbone)
        # They belong to the dense task, and most see no gradient here.
        for name, module in self.backbone.named_modules():
            if name in self.backbone.output_norms:
                module.requires_grad_(False)
        self.projector = _projector([self.backbone.widths[-1], hidden_width, hidden_width, embedding_width])
        self.temperature = temperature

    def features(self, images: Tensor) -> Tensor:
        return self.backbone(images)[-1].mean((2, 3))

    def forward(self, inputs: Tensor, data_samples: None = None, mode: str = "tensor") -> Any:
        embeddings = self.projector(self.features(inputs.flatten(0, 1))).unflatten(0, inputs.shape[:2])
        if mode != "loss":
            return embeddings
        first, *others = embeddings  # branch B's views are compared with A's, not with each other
        return {"loss_nt_xent": torch.stack([nt_xent(first, other, self.temperature) for other in others]).mean()}


@MODELS.register_module()
class SiameseNetwork(FitsBackbone, _Siamese):
    pass
