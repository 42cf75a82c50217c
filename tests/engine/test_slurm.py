import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.engine.processes import finish, start, wait_for
from tests.engine.slurm_cluster import cluster, field, slurm
from tests.helpers import ROOT, assert_same_weights, call, narrow_config, refusal
from tests.study import small_study

pytestmark = pytest.mark.slurm
ODD_NAME = "a b;$(touch ran)"
TRAINING = "--iters", "5", "--batch-size", "4", "--deterministic"


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with cluster():
        yield


@pytest.fixture
def config(data, monkeypatch):
    for name, value in dict(PYTHONPATH=ROOT, PYTHON=sys.executable, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS=1).items():
        monkeypatch.setenv(name, str(value))
    return narrow_config(
        "upernet_replknet31b_ade20k", data, "custom_hooks = [dict(type='tests.engine.processes.Slowly')]"
    )


def submit(config, work_dir):
    resources = "--partition", "cpu", "--job-name", work_dir, "--gpus", 2, "--gpus-per-node", 0, "--cpus-per-task", 1
    status, out, err = call("submit", *resources, config, *TRAINING, "--work-dir", work_dir)
    assert status == 0, err
    return re.search(r"job (\d+)", out)[1]


def wait_until_done(job):
    def done():
        state = field(job, "JobState")
        if state == "PENDING":  # a requeued job would otherwise wait two minutes
            time.sleep(1.1)  # a node refuses a job that starts within the second in which its last turn was ended
            slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
        return state not in ("PENDING", "RUNNING", "COMPLETING") and state

    return wait_for(done, 240)


def test_two_jobs_share_the_node_and_are_requeued_and_end_as_an_unbroken_run(config):
    Path("hold").touch()
    jobs = {folder: submit(config, folder) for folder in (ODD_NAME, "preempted")}
    wait_for(lambda: all(Path(folder, "held").exists() for folder in jobs))
    assert [field(job, "JobState") for job in jobs.values()] == ["RUNNING"] * 2

    slurm("scancel", "--signal=USR1", jobs[ODD_NAME])  # the warning before the time limit
    slurm("scontrol", "requeue", jobs["preempted"])  # what preemption does
    wait_for(lambda: all(Path(folder, "iter_3.pth").exists() for folder in jobs))
    Path("hold").unlink()
    for folder, job in jobs.items():
        assert (wait_until_done(job), field(job, "Restarts")) == ("COMPLETED", "1")
        assert "iter_3.pth" in Path(f"work_dirs/slurm/{job}.log").read_text()
        assert json.loads(Path(folder, "result.json").read_text())["environment"]["processes"] == 2
    assert not Path("ran").exists()
    assert "already holds a run" in refusal("submit", "--gpus", 2, config, *TRAINING, "--work-dir", "preempted")

    env = os.environ | dict(GPUS="2", GPUS_PER_NODE="0", CPUS_PER_TASK="1", SRUN_ARGS="--time=5 --quiet")
    for command in (
        ["slurm_train.sh", "cpu", "train", config, "unbroken", *TRAINING],
        ["slurm_test.sh", "cpu", "test", config, "unbroken/iter_5.pth", "--work-dir", "tested"],
    ):
        subprocess.run([ROOT / "tools" / command[0], *command[1:]], env=env, check=True, timeout=180)
    for folder in jobs:
        assert_same_weights("unbroken/iter_5.pth", f"{folder}/iter_5.pth")
    scores = [json.loads(Path(folder, "result.json").read_text())["metrics"] for folder in ("preempted", "tested")]
    assert scores[0] == scores[1]


def test_a_cancelled_job_saves_and_stays_cancelled(config):
    Path("hold").touch()
    job = submit(config, "run")
    wait_for(Path("run/held").exists)
    slurm("scancel", job)
    assert wait_until_done(job) == "CANCELLED"
    assert Path("run/iter_3.pth").exists()


def test_a_sweep_killed_midway_finishes_without_redoing_a_cell(config, data):
    study = small_study.write(data)
    sweep = "sweep", study, "--slurm", "--partition", "cpu", "--gpus", 1, "--gpus-per-node", 0, "--cpus-per-task", 2
    first = start(*sweep)
    midway = ["done"] * 4 + ["queued"] * 2 + ["running"] * 2
    wait_for(lambda: len(small_study.held()) == 2 and sorted(small_study.states(study).values()) == midway, 300)
    os.kill(first[0][0].pid, signal.SIGKILL)
    jobs = dict(re.findall(r"  (.+)  queued  job (\d+)", finish(first)[1]))
    cancelled = "/".join(small_study.held()[0].parts[-4:-1])
    slurm("scancel", jobs[cancelled])
    wait_for(lambda: small_study.states(study)[cancelled] == "stopped")
    finished = small_study.records()

    second = start(*sweep)
    wait_for(lambda: small_study.states(study)[cancelled] in ("queued", "running"))
    (study.parent / "hold").unlink()
    statuses, output = finish(second)
    assert statuses == [0], output
    small_study.assert_each_step_ran_once(finished)
    known = slurm("squeue", "--states=all", "--noheader", "--format=%j").splitlines()
    names = [name.removeprefix("mmext:").rpartition(":")[0] for name in known if name.startswith("mmext:")]
    assert sorted(names) == sorted([*jobs, cancelled]) and len(jobs) == 8


def test_slurms_refusal_is_passed_on(config):
    assert "nonesuch" in refusal("submit", "--partition", "nonesuch", "--gpus", 1, "--gpus-per-node", 0, config)
