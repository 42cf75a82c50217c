"""Run `mmext` in fresh processes: a forked one cannot use CUDA. As a module, this is the command itself."""

import os
import subprocess
import sys
from functools import partial

import torch

from tests.helpers import ROOT

SEGMENTATION = "upernet_replknet31b_ade20k"
NO_WORKERS = "train_dataloader = dict(num_workers=0)\nval_dataloader = dict(num_workers=0)\n"
# With no random layers, and an optimiser that does not magnify small differences between gradients.
COMPARABLE = """
model = dict(backbone=dict(drop_path_rate=0), decode_head=dict(dropout_ratio=0), auxiliary_head=dict(dropout_ratio=0))
optim_wrapper = dict(optimizer=dict(_delete_=True, type="SGD", lr=0.01))
"""


def mmext(*arguments):
    return _python("-m", "mmext", *arguments)


def without_tf32(*arguments, processes=None):
    """Run a command whose result will be compared with one that rounds otherwise."""
    if processes is None:
        return _python("-m", __name__, *arguments)
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}"
    return _python(*torchrun, "-m", __name__, *arguments, "--launcher", "pytorch")


def _python(*arguments):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = os.environ | dict(PYTHONPATH=path, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    done = subprocess.run([sys.executable, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def _join_by_gloo(join, _backend, **options):
    join("gloo", **options)


if __name__ == "__main__":
    from mmext.cli import main

    torch.backends.cudnn.allow_tf32 = False
    if not torch.cuda.is_available():  # a rehearsal spares itself minutes of C++ compilation
        torch.compiler.set_stance(force_backend="aot_eager")
    if int(os.environ.get("WORLD_SIZE", 1)) > torch.cuda.device_count():  # NCCL lets no processes share a GPU
        torch.distributed.init_process_group = partial(_join_by_gloo, torch.distributed.init_process_group)
    sys.exit(main(sys.argv[1:]))
