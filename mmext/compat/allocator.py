"""Spare a CPU run the page faults of fresh temporaries, which otherwise cost a quarter of a step."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def use_huge_pages() -> None:
    """Ask torch for huge pages behind large tensors. It reads the switch at its first allocation."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def keep_freed_memory() -> None:
    """Make glibc reuse freed blocks in place of returning them. Fragmentation raises resident memory."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
