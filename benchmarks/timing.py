"""What the benchmarks share."""

import time
from collections.abc import Callable, Sequence

import torch


def best_seconds(jobs: Sequence[Callable[[], object]], budget: float = 1.0) -> list[float]:
    """Return each job's fastest time. They take turns, so that drift in the machine hits all alike."""
    best, spent = [float("inf")] * len(jobs), [0.0] * len(jobs)
    for job in jobs:
        job()
    for turn in range(200):
        for index, job in enumerate(jobs):
            if turn < 2 or spent[index] < budget:
                start = time.perf_counter()
                job()
                elapsed = time.perf_counter() - start
                best[index], spent[index] = min(best[index], elapsed), spent[index] + elapsed
    return best


def print_header(*columns: str) -> None:
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
