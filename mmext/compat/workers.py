"""Make DataLoader workers survive a scheduler's signals and report a user's mistake plainly."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from mmext.errors import STOP_SIGNALS, UserError


@contextmanager
def shielded_batches(loader: Iterable[Any]) -> Iterator[Iterator[Any]]:
    """Iterate over `loader` with workers that never see a signal to stop.

    Slurm signals every process of a job. torch answers a worker's death with an exception at any line of
    the main process, which could be the middle of an optimiser step or a save.
    """
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # the workers inherit the mask
    try:
        batches = iter(loader)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
    try:
        yield batches
    except UserError as error:
        # torch prefixes a worker's message with the worker's traceback.
        raise UserError(str(error).rpartition("mmext.errors.UserError: ")[2].strip()) from error
    finally:
        # Python ends leftover workers with SIGTERM, and would wait for these for ever.
        workers = getattr(batches, "_workers", [])
        if workers:
            batches._shutdown_workers()  # type: ignore[attr-defined]
            loader._iterator = None  # type: ignore[attr-defined]
        for worker in workers:
            worker.kill()
