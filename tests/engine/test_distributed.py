import json
import os
import subprocess
import sys
from pathlib import Path
from signal import SIGKILL, SIGUSR1

import pytest
import torch
from mmengine.hooks import Hook

from mmext.engine.launching import slurm_rendezvous
from mmext.errors import UserError
from tests.engine.processes import FAULTY, launch, wait_for
from tests.helpers import ROOT, narrow_config, weights_of

SEGMENTATION = "upernet_replknet31b_ade20k"
COMPARABLE = """
custom_hooks = [dict(type="tests.engine.test_distributed.FrozenNormsAndCounting")]
model = dict(backbone=dict(drop_path_rate=0), decode_head=dict(dropout_ratio=0), auxiliary_head=dict(dropout_ratio=0))
optim_wrapper = dict(optimizer=dict(_delete_=True, type="SGD", lr=0.1))
"""


class FrozenNormsAndCounting(Hook):
    def before_train(self, runner):
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

        def counted(state, bucket):
            if bucket.is_last():
                print("gradients reduced")
            return allreduce_hook(state, bucket)

        if runner.distributed:
            runner.model.register_comm_hook(None, counted)

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        for module in runner.model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.eval()


def record_in(folder):
    return json.loads(Path(folder, "result.json").read_text())


def test_two_processes_match_one_and_reduce_gradients_once_a_step(data):
    command = "train", narrow_config(SEGMENTATION, data, COMPARABLE), "--iters", 3, "--batch-size", 8
    launch(*command, "--work-dir", "one")
    output = launch(*command, "--work-dir", "two", "--micro-batch", 2, processes=2)
    assert output.count("gradients reduced") == 2 * 3
    one, two = weights_of("one/iter_3.pth"), weights_of("two/iter_3.pth")
    assert one["decode_head.conv_seg.bias"].abs().max() > 0.01  # it starts at zero
    torch.testing.assert_close(two, one, rtol=1e-4, atol=1e-6)
    protocols = [record_in(folder)["protocol"] for folder in ("one", "two")]
    assert [(p["samples_seen"], p["global_batch"], p["bn_batch"]) for p in protocols] == [(24, 8, 8), (24, 8, 2)]


@pytest.mark.parametrize("name", [SEGMENTATION, "mask_rcnn_cvt13_coco"])
def test_a_split_scores_the_same_on_1_2_and_3_processes(name, data):
    config = narrow_config(name, data)
    launch("train", config, "--batch-size", 4, "--work-dir", "on2", processes=2)
    for processes in (1, 3):
        launch("test", config, "on2/iter_2.pth", "--work-dir", f"on{processes}", processes=processes)
    outcomes = []
    for folder in ("on1", "on2", "on3"):
        saved = [
            path.read_bytes()
            for path in sorted(Path(folder).rglob("*"))
            if "predictions" in str(path) and path.is_file()
        ]
        outcomes.append((record_in(folder)["metrics"], saved))
    assert outcomes[0] == outcomes[1] == outcomes[2] and outcomes[0][1]


def test_one_ranks_signal_stops_all_and_another_process_count_continues(data):
    command = "train", narrow_config(SEGMENTATION, data, FAULTY), "--iters", 4, "--batch-size", 4, "--work-dir", "run"
    output = launch(*command, processes=2, expect=75, at="before_train_iter", step=1, rank=1, signal=SIGUSR1)
    assert output.count("SIGUSR1 after step 2") == 2
    launch(*command, "--resume")
    assert dict(samples_seen=16, bn_batch=2).items() <= record_in("run")["protocol"].items()


def test_a_dead_rank_ends_the_others_with_the_cause(data):
    command = "train", narrow_config(SEGMENTATION, data, FAULTY), "--iters", 4, "--batch-size", 4
    fault = dict(at="before_train_iter", step=1, rank=1, signal=SIGKILL)
    assert "Lost contact with another process" in launch(*command, processes=2, expect=[1, -SIGKILL], **fault)


def test_a_batch_that_cannot_be_shared_is_refused(data):
    output = launch("train", narrow_config(SEGMENTATION, data), "--batch-size", 5, processes=2, expect=2)
    assert "2 processes cannot share a global batch of 5" in output


def test_the_dist_scripts_pass_on_signals_and_exit_statuses(data):
    config = narrow_config(SEGMENTATION, data, "custom_hooks = [dict(type='tests.engine.processes.Slowly')]")
    env = os.environ | dict(PYTHON=sys.executable, PYTHONPATH=str(ROOT), GLOO_SOCKET_IFNAME="lo")
    Path("hold").touch()
    command = [ROOT / "tools/dist_train.sh", config, "2", "--iters", "9", "--batch-size", "4", "--work-dir", "my run"]
    with subprocess.Popen(command, env=env) as job:
        try:
            wait_for(Path("my run/held").exists)
            job.terminate()
            assert job.wait(60) == 75
        finally:
            Path("hold").unlink()
    command = [ROOT / "tools/dist_test.sh", config, "my run/iter_3.pth", "2", "--work-dir", "tested"]
    subprocess.run(command, env=env, check=True, timeout=120)
    assert record_in("tested")["environment"]["processes"] == 2


def test_slurm_tasks_meet_at_the_first_node_on_the_jobs_own_port(tmp_path, monkeypatch):
    (tmp_path / "scontrol").write_text('#!/bin/sh\n[ "$3" = "n[3-4]" ] && printf "n3\\nn4\\n"')
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    env = dict(
        SLURM_PROCID="5", SLURM_LOCALID="1", SLURM_NTASKS="8", SLURM_STEP_NUM_NODES="2", SLURM_STEP_NODELIST="n[3-4]"
    )
    first, second = (slurm_rendezvous(env | {"SLURM_JOB_ID": job}) for job in ("71", "72"))
    assert (
        dict(RANK="5", LOCAL_RANK="1", WORLD_SIZE="8", LOCAL_WORLD_SIZE="4", MASTER_ADDR="n3").items() <= first.items()
    )
    assert first["MASTER_PORT"] != second["MASTER_PORT"]

    in_batch_script = env | dict(SLURM_JOB_ID="71", ENVIRONMENT="BATCH")
    assert slurm_rendezvous(in_batch_script | dict(SLURM_STEP_ID="0")) == first
    with pytest.raises(UserError, match="Put srun before"):
        slurm_rendezvous(in_batch_script)
