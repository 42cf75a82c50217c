"""Queue a training job on Slurm that continues after preemption and time limits."""

import os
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

    def sbatch_options(self, log_name: str = "%j.log") -> list[str]:
        if "\\" in self.log_dir:
            raise UserError(f"Slurm drops the backslash from the log's folder, {self.log_dir}. Choose another name.")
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
            "output": Path(self.log_dir.replace("%", "%%"), log_name),
            "open-mode": "append",
        }
        return ["--requeue", *(f"--{name}={value}" for name, value in options.items() if value), *self.sbatch_arg]


def submit(
    resources: Resources,
    train_arguments: Sequence[str],
    log_name: str = "%j.log",
    status_file: str = os.devnull,
    cwd: Path | None = None,
) -> str:
    """Queue `mmext train` with `train_arguments`, and return the job's id."""
    options = resources.sbatch_options(log_name)
    Path(resources.log_dir).mkdir(parents=True, exist_ok=True)
    train = [sys.executable, "-u", "-m", "mmext", "train", *train_arguments, "--resume", "--launcher", "slurm"]
    # Since Slurm 22.05, srun no longer inherits sbatch's CPUs for each task.
    script = [str(Path(__file__).with_name("requeue.sh")), status_file, f"--cpus-per-task={resources.cpus_per_task}"]
    return _slurm("sbatch", "--parsable", *options, *script, *train, cwd=cwd).partition(";")[0]


def queued_jobs(user: int) -> dict[str, tuple[str, str]]:
    """Return the id and state of each of the user's unfinished jobs, by name."""
    rows = _slurm("squeue", "--all", "--noheader", f"--user={user}", "--format=%i %T %j").splitlines()
    return {fields[2]: (fields[0], fields[1]) for row in rows if len(fields := row.split(" ", 2)) == 3}


def _slurm(*command: str, cwd: Path | None = None) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}  # they hide jobs
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=cwd, env=env)
    except FileNotFoundError as error:
        raise UserError(f"There is no {command[0]} on this machine. Use the cluster's login node.") from error
    if done.returncode:
        raise UserError(f"Slurm's {command[0]} failed:\n{done.stderr.strip()}")
    return done.stdout.strip()
