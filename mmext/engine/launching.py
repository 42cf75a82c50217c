"""Join the other processes of a torchrun or Slurm launch, on GPUs or CPUs."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
from mmengine.dist import broadcast_object_list, is_main_process
from torch import distributed

from mmext.compat.process_groups import destroy_process_group
from mmext.errors import Interrupted, Stop, UserError

Result = TypeVar("Result")
_NEEDS = {
    "pytorch": ("RANK", "torchrun or tools/dist_train.sh"),
    "slurm": ("SLURM_PROCID", "srun or tools/slurm_train.sh"),
}
# Long enough for one process to download weights or score a split while the others wait.
_TIMEOUT = timedelta(minutes=30)


@contextmanager
def process_group(launcher: str) -> Iterator[None]:
    if launcher == "none":
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
            raise UserError("This is one of several processes, but --launcher is not set to pytorch or slurm.")
        yield
        return
    variable, starter = _NEEDS[launcher]
    if variable not in os.environ:
        raise UserError(f"--launcher {launcher} needs {variable}, which is not set. Start it with {starter}.")
    if launcher == "slurm":
        os.environ.update(slurm_rendezvous(dict(os.environ)))
    on_gpu = torch.cuda.is_available()
    if on_gpu:  # a task that Slurm binds to one GPU sees it as number 0
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    elif "OMP_NUM_THREADS" not in os.environ:  # processes that fight over cores run several times slower
        share = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        torch.set_num_threads(max(1, min(share, torch.get_num_threads())))
    distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=_TIMEOUT)
    try:
        distributed.barrier()  # the first process serves the rendezvous, and a refusal could end it too soon
        yield
        distributed.barrier()  # the first process may still be writing the record
    except Interrupted:  # all processes have agreed on it
        destroy_process_group()
        raise
    except RuntimeError as error:
        if isinstance(error, distributed.DistError) or "gloo" in str(error).lower():
            cause = str(error).splitlines()[0]
            raise Stop(f"Lost contact with another process, which has probably died: {cause}") from error
        raise
    destroy_process_group()


def slurm_rendezvous(env: dict[str, str]) -> dict[str, str]:
    """Translate Slurm's variables into torch's."""
    if env.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in env and env.get("SLURM_NTASKS") != "1":
        raise UserError("A batch script is one process, which would wait for the others. Put srun before mmext.")
    # Each step of each job has its own port, below the range that Linux hands to outgoing connections.
    port = 10_000 + (int(env["SLURM_JOB_ID"]) + 1009 * int(env.get("SLURM_STEP_ID", 0))) % 20_000
    nodes, tasks = int(env.get("SLURM_STEP_NUM_NODES", 1)), int(env["SLURM_NTASKS"])
    address = env.get("MASTER_ADDR", "127.0.0.1")
    if nodes > 1 and "MASTER_ADDR" not in env:
        command = ["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]]
        address = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
    return {
        "RANK": env["SLURM_PROCID"],
        "WORLD_SIZE": str(tasks),
        "LOCAL_RANK": env["SLURM_LOCALID"],
        "LOCAL_WORLD_SIZE": str(-(-tasks // nodes)),
        "MASTER_ADDR": address,
        "MASTER_PORT": env.get("MASTER_PORT", str(port)),
    }


def decided_by_first(decide: Callable[[], Result]) -> Result:
    """Run `decide` on the first process alone; all get its answer, or its refusal."""
    outcome: list[object] = [None]
    if is_main_process():
        try:
            outcome = [decide()]
        except Stop as error:
            outcome = [error]
    broadcast_object_list(outcome)
    if isinstance(outcome[0], Stop):
        raise outcome[0]
    return outcome[0]  # type: ignore[return-value]
