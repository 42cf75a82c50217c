import math

import pytest
import torch
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

from mmext.pretraining import SiameseNetwork
from mmext.pretraining.probes import knn_accuracy, linear_accuracy
from mmext.pretraining.siamese import nt_xent
from tests.helpers import NARROW


def by_formula(first, second, temperature):
    rows, count = [*first, *second], len(first)

    def term(i, j):
        return math.exp(torch.cosine_similarity(rows[i], rows[j], dim=0) / temperature)

    pairs = [(i, (i + count) % (2 * count)) for i in range(2 * count)]
    return sum(-math.log(term(i, j) / sum(term(i, k) for k in range(2 * count) if k != i)) for i, j in pairs) / len(
        pairs
    )


def test_the_loss_equals_its_formula():
    first, second = torch.randn(2, 5, 7, dtype=torch.float64)
    assert nt_xent(first, second, 0.1).item() == pytest.approx(by_formula(first, second, 0.1))


def network_and_views():
    torch.manual_seed(0)
    backbone = dict(type="mmext.MSCN", **NARROW["mmext.MSCN"])
    network = SiameseNetwork(backbone, data_preprocessor=dict(type="mmext.Views"), hidden_width=16, embedding_width=8)
    return network.double().eval(), torch.randn(3, 6, 3, 32, 32, dtype=torch.float64)  # eval: batch norm aside


@torch.no_grad()
def test_branch_a_is_compared_with_each_view_of_branch_b():
    network, views = network_and_views()
    a, b1, b2 = network(views)
    expected = (by_formula(a, b1, 0.1) + by_formula(a, b2, 0.1)) / 2
    assert network(views, mode="loss")["loss_nt_xent"].item() == pytest.approx(expected)


def loss_and_gradients(network, views):
    loss = network(views, mode="loss")["loss_nt_xent"]
    loss.backward()
    return loss.detach(), [parameter.grad for parameter in network.parameters()]


def one_of_two(rank, folder):
    distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    network, views = network_and_views()
    torch.save(
        loss_and_gradients(DistributedDataParallel(network), views.chunk(2, dim=1)[rank]), folder / f"{rank}.pth"
    )
    distributed.destroy_process_group()


def test_two_processes_equal_one_on_the_joined_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    multiprocessing.spawn(one_of_two, (tmp_path,), nprocs=2)
    (first_loss, gradients), (second_loss, _) = (torch.load(tmp_path / f"{rank}.pth") for rank in range(2))
    expected = loss_and_gradients(*network_and_views())
    assert max(gradient.abs().max() for gradient in expected[1]) > 1e-4
    torch.testing.assert_close(((first_loss + second_loss) / 2, gradients), expected, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("accuracy", [knn_accuracy, linear_accuracy])
def test_probes_find_classes_where_there_are_some(accuracy):
    labels = torch.arange(900) % 3
    noise = torch.randn(900, 10)
    for features, expected in ((noise + 8 * torch.eye(10)[labels], 100), (noise, 33)):
        assert accuracy(features[:300], labels[:300], features[300:], labels[300:]) == pytest.approx(expected, abs=6)
