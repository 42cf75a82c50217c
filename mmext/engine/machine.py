"""What this process runs on, and how much memory it has."""

import itertools
import os
import platform
import resource
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
import torch
from mmengine.dist import get_world_size

import mmext

# For cgroup versions 2 and 1: where the tree is mounted, and the files of the limit and the usage.
_CGROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
}


def free_memory() -> int:
    """Return the bytes that this process can still take on its device."""
    if torch.cuda.is_available():
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    free = min(psutil.virtual_memory().available, *cgroup_headroom(), 2**62) // neighbours
    address_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_limit != resource.RLIM_INFINITY:
        free = min(free, address_limit - psutil.Process().memory_info().vms)
    return free


def cgroup_headroom(root: Path = Path("/")) -> Iterator[int]:
    """Yield what each enclosing control group still allows. Slurm and containers limit memory so."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _CGROUPS:
            mount, limit_file, usage_file = _CGROUPS[controller]
            for level in (Path(group), *Path(group).parents):
                folder = root / mount.lstrip("/") / level.relative_to("/")
                if (folder / limit_file).exists() and (limit := (folder / limit_file).read_text().strip()) != "max":
                    stats = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                    prefix = "total_" if controller else ""
                    reclaimable = sum(int(stats.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
                    yield int(limit) - int((folder / usage_file).read_text()) + reclaimable


def peak_memory() -> int:
    """Return the most bytes held so far: by tensors on a GPU, by the whole process on a CPU."""
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if platform.system() == "Darwin" else 1024)


def most_allocated(profiler: Any) -> int:
    """Return the most bytes of new CPU tensors held at once under a `profile(profile_memory=True)`."""
    events = sorted(profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def settled_clock() -> float:
    """Return the time once the device has finished its work."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def environment() -> dict[str, Any]:
    packages = ("torch", "torchvision", "timm", "mmengine", "mmsegmentation", "mmdet")
    return {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else f"{platform.machine()} CPU",
        "processes": get_world_size(),
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "mmext": mmext.__version__,
        **{package: version(package) for package in packages},
    }
