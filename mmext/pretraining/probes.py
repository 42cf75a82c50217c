"""Classify frozen features, to tell whether pretraining worked."""

import torch
from torch import Tensor
from torch.nn import functional as F

_CHUNK_VALUES = 2**26  # of a similarity or logit matrix, so that ImageNet's fit in memory


def _accuracy(predicted: list[Tensor], labels: Tensor) -> float:
    return 100 * (torch.cat(predicted) == labels).double().mean().item()


def knn_accuracy(train: Tensor, labels: Tensor, test: Tensor, truth: Tensor, k: int = 20) -> float:
    """The `k` nearest by cosine vote, each with the weight exp(similarity / 0.07)."""
    train, predicted = F.normalize(train), []
    for queries in F.normalize(test).split(max(1, _CHUNK_VALUES // len(train))):
        similarity, nearest = (queries @ train.T).topk(min(k, len(train)))
        votes = queries.new_zeros(len(queries), int(labels.max()) + 1)
        predicted.append(votes.scatter_add_(1, labels[nearest], (similarity / 0.07).exp()).argmax(1))
    return _accuracy(predicted, truth)


@torch.enable_grad()
def linear_accuracy(train: Tensor, labels: Tensor, test: Tensor, truth: Tensor) -> float:
    """Logistic regression on standardised features, with a unit Gaussian prior on the weights."""
    deviation, mean = torch.std_mean(train, 0)
    scale, classes = 1 / deviation.clamp(min=1e-6), int(labels.max()) + 1
    weight, bias = (train.new_zeros(shape, requires_grad=True) for shape in ((classes, train.shape[1]), (classes,)))
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, history_size=10, line_search_fn="strong_wolfe")
    rows = max(1, _CHUNK_VALUES // max(weight.shape))

    def logits(features: Tensor) -> Tensor:
        return F.linear((features - mean) * scale, weight, bias)

    def objective() -> Tensor:
        optimizer.zero_grad()
        total = weight.square().sum() / (2 * len(train))
        total.backward()
        for features, targets in zip(train.split(rows), labels.split(rows), strict=True):
            loss = F.cross_entropy(logits(features), targets, reduction="sum") / len(train)
            loss.backward()
            total = total.detach() + loss.detach()
        return total

    optimizer.step(objective)
    return _accuracy([logits(features).argmax(1) for features in test.split(rows)], truth)
