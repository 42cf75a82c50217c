"""Read a split's files as training will, on every core, and gather what is wrong and what is in them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cv2
import numpy as np
from torch import Generator
from torch.utils.data import DataLoader
from tqdm import tqdm

from mmext.compat.workers import shielded_batches
from mmext.data.base import Split
from mmext.data.images import LoadImage, is_turned, opened
from mmext.data.masks import IGNORE, LoadMask
from mmext.errors import UserError

UNLABELLED = -1  # in place of a class index
_CHUNK = 16
_WORTH_A_WORKER = 50  # images; fewer are read sooner than a process starts
_MOST_WORKERS = 16  # a login node is shared


@dataclass
class Survey:
    """`amounts` counts pixels or objects by class index, and `images` the images that have any."""

    problems: list[str] = field(default_factory=list)
    sound: list[int] = field(default_factory=list)  # the indices that could be read
    amounts: Counter[int] = field(default_factory=Counter)
    images: Counter[int] = field(default_factory=Counter)
    turned: list[int] = field(default_factory=list)  # those among them with an EXIF orientation

    @property
    def has_labels(self) -> bool:
        return bool(self.amounts.keys() - {UNLABELLED})

    def add(self, other: "Survey") -> None:
        for name, value in vars(self).items():
            value += getattr(other, name)  # lists and counters both add in place


def loaded(dataset: Split, index: int) -> dict[str, Any]:
    """Return a record with its image and, if it has one, its mask."""
    return LoadMask().transform(LoadImage().transform(dataset.get_data_info(index)))


def evenly_spread(size: int, count: int) -> list[int]:
    return np.linspace(0, size - 1, min(size, count)).round().astype(int).tolist()


def survey(dataset: Split, indices: Sequence[int], progress: bool = False, cores: int | None = None) -> Survey:
    cores = cores or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
    chunks: Any = [indices[start : start + _CHUNK] for start in range(0, len(indices), _CHUNK)]
    workers = min(cores, len(indices) // _WORTH_A_WORKER, _MOST_WORKERS)
    # Processes, since the PNG decoder holds the interpreter's lock. A generator of its own leaves the run's alone.
    read = partial(_survey_chunk, dataset)
    loader = DataLoader(chunks, None, num_workers=workers * (workers > 1), collate_fn=read, generator=Generator())
    total = Survey()
    with (
        _without_opencv_threads(),
        shielded_batches(loader) as surveys,
        tqdm(total=len(indices), desc=f"{dataset.name} {dataset.split}", unit=" images", disable=not progress) as bar,
    ):
        for chunk, found in zip(chunks, surveys, strict=True):
            total.add(found)
            bar.update(len(chunk))
    return total


@contextmanager
def _without_opencv_threads() -> Iterator[None]:
    """Its pool does not survive a fork, and the workers take every core anyway."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)


def _survey_chunk(dataset: Split, indices: Sequence[int]) -> Survey:
    found = Survey()
    for index in indices:
        try:
            sample = loaded(dataset, index)
            with opened(sample["img_path"]) as image:
                found.turned += [index] * is_turned(image)
        except UserError as error:
            found.problems += dict.fromkeys([str(error), *_mask_problems(dataset.get_data_info(index))])
            continue
        amounts = _amounts(sample)
        found.sound.append(index)
        found.amounts.update(amounts)
        found.images.update(amounts.keys())
    return found


def _mask_problems(record: dict[str, Any]) -> list[str]:
    """A bad image must not hide a bad mask until the next check."""
    try:
        if "seg_map_path" in record:
            record["mask_coding"].read(record["seg_map_path"])
    except UserError as error:
        return [str(error)]
    return []


def _amounts(sample: dict[str, Any]) -> dict[int, int]:
    if "gt_seg_map" not in sample:
        return Counter(one["bbox_label"] for one in sample.get("instances", ()) if not one["ignore_flag"])
    counts = cv2.calcHist([sample["gt_seg_map"]], [0], None, [IGNORE + 1], [0, IGNORE + 1]).ravel()
    return {UNLABELLED if label == IGNORE else label: int(counts[label]) for label in np.flatnonzero(counts).tolist()}
