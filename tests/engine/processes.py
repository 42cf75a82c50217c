"""Run the command in real processes, and make things go wrong in them."""

import itertools
import json
import multiprocessing
import os
import resource
import socket
import sys
import threading
import time
import types
import weakref
from pathlib import Path

import torch
from mmengine.dist import get_rank
from mmengine.hooks import Hook

from mmext.cli import main
from mmext.engine import signals
from mmext.study.sweep import launchers

FAULTY = "custom_hooks = [dict(type='tests.engine.processes.Faults')]\n"
# Forking from a server that has done the imports spares each process seven seconds.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["mmext.engine.training", "mmext.engine.testing", "mmdet.engine", "mmseg.engine"])
_LOG_NUMBERS = itertools.count()


class Faults(Hook):
    """Reads FAULT: at the hook point `at` of step `step`, process `rank` signals itself and its workers."""

    priority = "LOWEST"

    def __init__(self):
        self.fault = json.loads(os.environ.get("FAULT", "{}"))
        if "at" in self.fault:
            setattr(self, self.fault["at"], self.strike)

    def strike(self, runner, **_):
        fault = self.fault
        if fault.get("step", runner.iter) != runner.iter or get_rank() != fault.get("rank", 0):
            return
        if "file_size" in fault:
            resource.setrlimit(resource.RLIMIT_FSIZE, (fault["file_size"],) * 2)
        elif "delay" in fault:
            threading.Timer(fault["delay"], os.killpg, (0, fault["signal"])).start()
        else:
            os.killpg(0, fault["signal"])
            wait_for(lambda: signals._received)  # any thread may take it, and the step must not end first


class Slowly(Hook):
    """Holds a run at its third step for as long as the file `hold` exists, or until it is asked to stop."""

    def __init__(self, from_seed=0):
        self.from_seed = from_seed

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        with Path(runner.work_dir, f"steps_{get_rank()}").open("a") as steps:
            print(runner.iter, file=steps)
        if runner.iter == 2 and runner.seed >= self.from_seed:
            Path(runner.work_dir, "held").touch()
            while Path("hold").exists() and not signals._received:
                time.sleep(0.05)


class _ForkedCell:
    """Stands in for the Popen of a sweep's cell, to spare it the imports."""

    def __init__(self, command, cwd, env, stdout, preexec_fn, **_):
        assert command[:4] == [sys.executable, "-u", "-m", "mmext"]

        def cell():
            preexec_fn()
            _process(command[4:], cwd, env, stdout.name)

        self.process = multiprocessing.get_context("fork").Process(target=cell)
        self.process.start()
        self.pid, self.terminate = self.process.pid, self.process.terminate

    def poll(self):
        self.returncode = self.process.exitcode
        return self.returncode


def _process(arguments, folder, env, log):
    launchers.subprocess = types.SimpleNamespace(Popen=_ForkedCell, DEVNULL=None)
    os.setsid()
    os.chdir(folder)
    os.environ.update(env)
    with open(log, "a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    torch.set_num_threads(1)
    sys.exit(main(arguments))


def start(*arguments, processes=1, **fault):
    # Bound but not listening: the first process can serve on the port, and the kernel hands it to no one else.
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    port, started = reserved.getsockname()[1], []
    for rank in range(processes):
        env, flags = {"FAULT": json.dumps(fault), "OMP_NUM_THREADS": "1"}, []
        if processes > 1:
            env |= dict(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(processes), GLOO_SOCKET_IFNAME="lo")
            env |= dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
            flags = ["--launcher", "pytorch"]
        log = Path(f"process_{next(_LOG_NUMBERS)}.log").absolute()
        process = _CONTEXT.Process(target=_process, args=([*map(str, arguments), *flags], os.getcwd(), env, log))
        process.start()
        started.append((process, log))
    weakref.finalize(process, reserved.close)
    return started


def finish(started):
    """Return the exit statuses and the joined output. A process that hangs is killed, and fails the test."""
    deadline = time.monotonic() + 120
    for process, _ in started:
        process.join(max(0, deadline - time.monotonic()))
    hung = [process for process, _ in started if process.is_alive()]
    for process in hung:
        os.killpg(process.pid, 9)
    output = "".join(log.read_text() for _, log in started)
    assert not hung, output
    return [process.exitcode for process, _ in started], output


def launch(*arguments, expect=0, processes=1, **fault):
    statuses, output = finish(start(*arguments, processes=processes, **fault))
    assert statuses == (expect if isinstance(expect, list) else [expect] * processes), output
    assert "Traceback" not in output
    return output


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return outcome
