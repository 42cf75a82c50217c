from pathlib import Path

import pytest
import torch

from mmext.data.generated import save_text
from mmext.engine.footprint import measured
from mmext.engine.machine import cgroup_headroom


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "usage", "prefix"),
    [
        ("0::/job/step", "sys/fs/cgroup/job", "memory.max", "memory.current", ""),
        ("4:memory:/job/step", "sys/fs/cgroup/memory/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_an_enclosing_control_group_limits_memory(tmp_path, membership, folder, limit, usage, prefix):
    files = {limit: "1000", usage: "700", "memory.stat": f"anon 9\n{prefix}inactive_file 50", f"step/{limit}": "max"}
    for name, text in files.items():
        save_text(text, Path(folder, name))
    save_text(f"3:cpu:/\n{membership}\n", Path("proc/self/cgroup"))
    assert list(cgroup_headroom(tmp_path)) == [350]


def test_the_footprint_counts_each_saved_activation_once_and_no_weight():
    network = torch.nn.Sequential(torch.nn.Linear(10, 20), torch.nn.ReLU(), torch.nn.Linear(20, 30), torch.nn.ReLU())
    with measured(network) as footprint:
        network(torch.ones(7, 10))
    assert (footprint.saved, footprint.largest) == (4 * 7 * (10 + 20 + 30), 4 * 7 * 30)
