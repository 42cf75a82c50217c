"""Queue a training job on Slurm that continues after preemption and time limits."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmext.errors import UserError


@dataclass
class Resources:
    """`gpus` is the number of processes; `gpus_per_node=0` runs them on CPUs."""

    partition: str | None = None
    job_name: str = "mmext"
    gpus: int = 8
    gpus_per_node: int = 8
    cpus_per_task: int = 5
    time: str | None = None
    warning_seconds: int = 180
    log_dir: str = "work_dirs/slurm"
    sbatch_arg: Sequence[str] = ()

    def sbatch_options(self) -> list[str]:
        per_node = min(self.gpus, self.gpus_per_node)
        options = {
            "partition": self.partition,
            "job-name": self.job_name,
            "ntasks": self.gpus,
            "gres": per_node and f"gpu:{per_node}",
            "ntasks-per-node": per_node,
            "cpus-per-task": self.cpus_per_task,
            "time": self.time,
            "signal": f"USR1@{self.warning_seconds}",
            "output": Path(self.log_dir.replace("%", "%%"), "%j.log"),
            "open-mode": "append",
        }
        return ["--requeue", *(f"--{name}={value}" for name, value in options.items() if value), *self.sbatch_arg]


def submit(resources: Resources, train_arguments: Sequence[str]) -> str:
    """Queue `mmext train` with `train_arguments`, and return the job's id."""
    Path(resources.log_dir).mkdir(parents=True, exist_ok=True)
    train = [sys.executable, "-u", "-m", "mmext", "train", *train_arguments, "--resume", "--launcher", "slurm"]
    # Since Slurm 22.05, srun no longer inherits sbatch's CPUs for each task.
    script = [str(Path(__file__).with_name("requeue.sh")), f"--cpus-per-task={resources.cpus_per_task}", *train]
    try:
        done = subprocess.run(
            ["sbatch", "--parsable", *resources.sbatch_options(), *script], capture_output=True, text=True
        )
    except FileNotFoundError as error:
        raise UserError("There is no sbatch on this machine. Submit from the cluster's login node.") from error
    if done.returncode:
        raise UserError(f"Slurm refused the job:\n{done.stderr.strip()}")
    return done.stdout.strip().partition(";")[0]
