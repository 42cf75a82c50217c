"""End a process group's threads before Python shuts down.

DistributedDataParallel keeps a destroyed group alive from inside a reference cycle. If one of gloo's threads then
frees its last task during the shutdown, the process aborts, and a finished run reports SIGABRT.
"""

import atexit
import gc
from typing import Any

from torch import distributed


def destroy_process_group() -> None:
    atexit.register(_release, [distributed.group.WORLD])
    distributed.destroy_process_group()


def _release(group: list[Any]) -> None:
    gc.collect()
    group.clear()  # last, because only this reference lets the threads take the GIL while it waits for them
