"""Start a cell as a process on this machine, or as a Slurm job."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Collection
from dataclasses import replace

from mmext.engine.submission import Resources, submit
from mmext.errors import UserError
from mmext.study.sweep.plan import Cell
from mmext.study.sweep.state import EXIT_STATUS, LOG, State, note_process, prepare

_PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Have Linux send this process SIGTERM once the sweep is gone, however it went."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))


class Local:
    """Shares out the `visible` GPUs, `gpus` to a cell. With none, it runs `jobs` cells of `gpus` CPU processes."""

    def __init__(self, visible: int, gpus: int | None, jobs: int | None) -> None:
        # By default the jobs share all GPUs, in groups that divide the usual batches.
        self.processes = gpus or next((n for n in (8, 4, 2) if n * (jobs or 1) <= visible), 1)
        jobs = jobs or max(1, visible // self.processes)
        if 0 < visible < jobs * self.processes:
            raise UserError(
                f"{jobs} x {self.processes} GPUs are needed, but {visible} are visible. Lower --jobs or --gpus."
            )
        self.on_gpus = visible > 0
        named = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(" ", "") if self.on_gpus else ""
        devices = named.split(",") if named else [str(n) for n in range(jobs * self.processes)]
        self.slots = [devices[n * self.processes : (n + 1) * self.processes] for n in range(jobs)]
        self.children: dict[Cell, subprocess.Popen[bytes]] = {}

    def start(self, cell: Cell, active: Collection[State]) -> State | None:
        """Return None if there is no room beside the `active` cells."""
        taken = {device for state in active for device in state.slot}
        slot = next((slot for slot in self.slots if taken.isdisjoint(slot)), None)
        if slot is None:
            return None
        env = dict(os.environ)
        if self.on_gpus:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(slot)
        if (sharers := len(self.slots) * self.processes) > 1:
            cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
            env.setdefault("OMP_NUM_THREADS", str(max(1, cores // sharers)))
        prepare(cell)
        with (cell.folder / LOG).open("ab") as log:
            child = self.children[cell] = subprocess.Popen(
                self._command(cell),
                cwd=cell.home,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C would end it without a save
                preexec_fn=end_with_parent,
            )
        note_process(cell, child.pid, slot)
        return State("running", f"on GPU {','.join(slot)}" if self.on_gpus else "", slot=slot)

    def _command(self, cell: Cell) -> list[str]:
        train = ["-m", "mmext", "train", *cell.arguments, "--resume"]
        if self.processes == 1:
            return [sys.executable, "-u", *train]
        torchrun = ["mmext.compat.torchrun", "--standalone", "--local-addr=127.0.0.1"]
        return [sys.executable, "-m", *torchrun, f"--nproc-per-node={self.processes}", *train, "--launcher=pytorch"]

    def wait(self) -> None:
        """Return once a cell has ended, and otherwise seldom enough to spare a shared file system."""
        for _ in range(100 if self.children else 10):
            time.sleep(0.05)
            if any(child.poll() is not None for child in self.children.values()):
                break
        for cell, child in list(self.children.items()):
            if child.poll() is not None:
                del self.children[cell]
                if cell.folder.is_dir():
                    (cell.folder / EXIT_STATUS).write_text(f"{child.returncode}\n")

    def leave(self, active: Collection[State]) -> None:
        if self.children:
            print("Waiting for the running cells to save.", flush=True)
        for child in self.children.values():
            child.terminate()
        while self.children:
            self.wait()


class Slurm:
    """Keeps at most `jobs` jobs in the queue. They outlive the sweep."""

    def __init__(self, resources: Resources, jobs: int | None) -> None:
        if "SBATCH_CLUSTERS" in os.environ or any(re.match("-M|--clusters?(=|$)", arg) for arg in resources.sbatch_arg):
            raise UserError("Choose the cluster with SLURM_CLUSTERS, so that squeue looks for the jobs there too.")
        self.resources, self.jobs, self.processes = resources, jobs, resources.gpus
        self.began = time.monotonic()

    def start(self, cell: Cell, active: Collection[State]) -> State | None:
        """Return None if there is no room beside the `active` cells."""
        if self.jobs and len(active) >= self.jobs:
            return None
        name = f"{self.resources.job_name}:{cell.name}:{uuid.uuid4().hex[:8]}"
        extra = [*self.resources.sbatch_arg, f"--job-name={name}"]  # last, since the job is found by it
        resources = replace(self.resources, log_dir=str(cell.folder), sbatch_arg=extra)
        prepare(cell, name)
        job = submit(resources, cell.arguments, LOG, str(cell.folder / EXIT_STATUS), cell.home)
        return State("queued", f"job {job}", job)

    def wait(self) -> None:
        time.sleep(min(60, 1 + (time.monotonic() - self.began) / 30))  # the controller serves a whole cluster

    def leave(self, active: Collection[State]) -> None:
        if jobs := [state.job for state in active if state.job]:
            print(f"The jobs go on without this command. To stop them: scancel {' '.join(jobs)}", flush=True)
