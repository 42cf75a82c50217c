"""A real one-node Slurm on loopback, wholly inside one temporary folder."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.engine.processes import wait_for

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 State=UNKNOWN
PartitionName=cpu Nodes=ALL Default=YES State=UP
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


@contextlib.contextmanager
def cluster():
    """Points Slurm's commands at the cluster, through SLURM_CONF."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            ports = [server.getsockname()[1] for server in (first, second)]
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o400)
        host = socket.gethostname().partition(".")[0]
        settings = SETTINGS.format(host=host, ports=ports, folder=folder)
        if socket.gethostbyname(host) == "127.0.0.1":  # the daemons can bind to their host name or to everything
            settings += "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n"
        (folder / "slurm.conf").write_text(settings)
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        stack.callback(os.environ.pop, "SLURM_CONF")

        def serve(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)

        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed"))
        serve("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, 20)
        serve("slurmctld", "-D")
        serve("slurmd", "-D")
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%t") == "idle", 60)
        try:
            yield
        finally:
            slurm("scancel", "--partition=cpu")
            wait_for(lambda: not slurm("squeue", "--noheader"), 60)
