"""A training order that is a pure function of the seed and the step.

So a resumed run seeks in place of replaying, and sees the same augmented samples with any number of
processes or loader workers.
"""

import itertools
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mmengine.dist import get_dist_info
from torch.utils.data import Dataset, Sampler

from mmext.registry import DATA_SAMPLERS

Ticket = tuple[int, int]  # an image's index, and the seed of its augmentation


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def seed_host_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


class SeededDataset(Dataset):
    """Serves a `SeekableSampler`'s tickets from any data set."""

    def __init__(self, dataset: Any) -> None:
        self.source = dataset
        self.metainfo = dataset.metainfo

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, ticket: Ticket) -> Any:
        seed_host_generators(ticket[1])
        return self.source[ticket[0]]


class _Reshuffled:
    """An endless sequence of `members`, in a new order every pass."""

    def __init__(self, members: np.ndarray, *seed: int) -> None:
        self.members, self.seed = members, seed
        self.current_pass, self.order = -1, members

    def __getitem__(self, position: int) -> int:
        number, offset = divmod(position, len(self.members))
        if number != self.current_pass:
            self.current_pass = number
            self.order = np.random.default_rng([*self.seed, number]).permutation(self.members)
        return int(self.order[offset])


@DATA_SAMPLERS.register_module()
class SeekableSampler(Sampler):
    """Yields this process's share of each global batch, from `start_step` on, without end.

    Args:
        global_batch: Set by `mmext.TrainLoop`.
        group_by_aspect: Keep tall and wide images in separate batches, which then need little padding.
    """

    def __init__(self, dataset: Any, seed: int, global_batch: int, group_by_aspect: bool = False) -> None:
        self.size, self.seed, self.global_batch = len(dataset), seed, global_batch
        self.start_step = 0
        is_tall = np.zeros(self.size, bool)
        if group_by_aspect:
            records = map(dataset.source.get_data_info, range(self.size))
            is_tall = np.array([record["height"] > record["width"] for record in records])
            if min(is_tall.sum(), (~is_tall).sum()) < global_batch:  # a batch would repeat an image
                is_tall[:] = False
        self.wide = _Reshuffled(np.flatnonzero(~is_tall), seed, 0)
        self.tall = _Reshuffled(np.flatnonzero(is_tall), seed, 1)

    def share_of(self, step: int) -> list[Ticket]:
        # Tall batches are spread evenly, in proportion to their images.
        tall_before, tall_after = (s * len(self.tall.members) // self.size for s in (step, step + 1))
        group, taken = (self.tall, tall_before) if tall_after > tall_before else (self.wide, step - tall_before)
        rank, processes = get_dist_info()
        share = self.global_batch // processes
        return [
            (group[taken * self.global_batch + slot], derived_seed(self.seed, step, slot))
            for slot in range(rank * share, (rank + 1) * share)
        ]

    def __iter__(self) -> Iterator[Ticket]:
        return itertools.chain.from_iterable(map(self.share_of, itertools.count(self.start_step)))

    def __len__(self) -> int:
        return self.size
