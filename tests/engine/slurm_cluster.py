"""A real one-node Slurm on loopback, wholly inside one temporary folder."""

import contextlib
import ipaddress
import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.engine.processes import wait_for

SETTINGS = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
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
NodeName={host} NodeAddr={address} CPUs=4 State=UNKNOWN
PartitionName=cpu Nodes=ALL Default=YES State=UP
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


def field(job, name):
    return re.search(rf"\b{name}=(\S+)", slurm("scontrol", "show", "job", job))[1]


@contextlib.contextmanager
def cluster():
    """Points Slurm's commands at the cluster, through SLURM_CONF."""
    # Slurm listens either on the address of the host's name or on every address.
    host, address = socket.gethostname().partition(".")[0], socket.gethostbyname(socket.gethostname())
    assert ipaddress.ip_address(address).is_loopback, f"Let /etc/hosts give {host} a loopback address, not {address}."
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with socket.create_server((address, 0)) as first, socket.create_server((address, 0)) as second:
            ports = [server.getsockname()[1] for server in (first, second)]
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o400)
        (folder / "slurm.conf").write_text(SETTINGS.format(host=host, address=address, ports=ports, folder=folder))
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        stack.callback(os.environ.pop, "SLURM_CONF")

        def serve(*command):
            daemon = stack.enter_context(psutil.Popen(command))
            stack.callback(daemon.terminate)
            return daemon

        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed"))
        serve("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, 20)
        daemons = serve("slurmctld", "-D"), serve("slurmd", "-D")
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%t") == "idle", 60)
        listening = {c.laddr for daemon in daemons for c in daemon.net_connections() if c.status == "LISTEN"}
        assert listening == {(address, port) for port in ports}
        try:
            yield
        finally:
            slurm("scancel", "--partition=cpu")
            wait_for(lambda: not slurm("squeue", "--noheader"), 60)
