import itertools
from collections import Counter
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from mmext.data import SeekableSampler


class Images:
    """Every third one is tall."""

    def __init__(self, count):
        self.count, self.source = count, self

    def __len__(self):
        return self.count

    def get_data_info(self, index):
        return {"width": 5, "height": 4 if index % 3 else 6}


def tickets(count, size, batch, start=0, grouped=False, seed=0):
    sampler = SeekableSampler(Images(size), seed, batch, grouped)
    sampler.start_step = start
    return list(itertools.islice(sampler, count))


@given(st.integers(1, 40), st.integers(1, 9))
def test_each_pass_holds_each_image_once(size, batch):
    indices = [index for index, _ in tickets(3 * size, size, batch)]
    assert all(sorted(indices[i * size : (i + 1) * size]) == list(range(size)) for i in range(3))


@given(st.integers(1, 40), st.integers(0, 30), st.booleans(), st.sampled_from([1, 2, 3, 6]))
def test_seeking_and_sharing_leave_each_global_batch_as_it_is(size, step, grouped, processes):
    shares = []
    for rank in range(processes):
        with mock.patch("mmext.data.sampler.get_dist_info", return_value=(rank, processes)):
            shares += tickets(6 // processes, size, 6, step, grouped)
    assert shares == tickets(6 * (step + 1), size, 6, 0, grouped)[-6:]


def test_grouped_batches_have_one_orientation_and_favour_neither():
    indices = [index for index, _ in tickets(4 * 90, 36, 4, grouped=True)]
    assert all(len({index % 3 == 0 for index in indices[i : i + 4]}) == 1 for i in range(0, 360, 4))
    assert Counter(indices) == dict.fromkeys(range(36), 10)


def test_orders_and_augmentation_seeds_differ_between_passes_and_seeds():
    first, other = tickets(40, 20, 4), tickets(40, 20, 4, seed=1)
    assert len({seed for _, seed in first + other}) == 80
    assert len({tuple(index for index, _ in part) for part in (first[:20], first[20:], other[:20])}) == 3
