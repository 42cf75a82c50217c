import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmext.engine import checking
from mmext.errors import UserError
from mmext.study import leaderboard
from mmext.study.leaderboard.finding import find_records
from mmext.study.sweep import vetting
from mmext.study.sweep.launchers import Local
from tests.engine.processes import finish, launch, start, wait_for
from tests.helpers import ROOT, call, narrow_config, refusal
from tests.study import small_study
from tests.study.small_study import states

RUNS = Path("work_dirs/study/task")
STUDY = """
[tasks.task]
config = "task.py"
[backbones.cvt13]
[backbones.resnet50]
pretrained = "weights.pth"
"""
# A sweep in a process of its own, with cells, check and leaderboard replaced.
MOCKED_SWEEP = """
import sys
from mmext.cli import main
from mmext.study.sweep import driver
sys.executable, driver.visible_gpus, driver.vet = sys.argv[1], int, lambda *_: []
sys.exit(main(["sweep", "study.toml"]))
"""


def test_a_sweep_killed_midway_finishes_without_redoing_a_cell(data):
    study = small_study.write(data)
    first = start("sweep", study, "--jobs", 2)
    process, log = first[0]
    wait_for(lambda: len(small_study.held()) == 2 or not process.is_alive())
    assert sorted(states(study).values()) == ["done"] * 4 + ["new"] * 2 + ["running"] * 2, log.read_text()
    os.killpg(process.pid, signal.SIGKILL)
    finish(first)
    wait_for(lambda: sorted(states(study).values()) == ["done"] * 4 + ["new"] * 2 + ["stopped"] * 2)
    finished = small_study.records()

    (study.parent / "hold").unlink()
    assert "8 done" in launch("sweep", study, "--jobs", 2)
    small_study.assert_each_step_ran_once(finished)


def program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return str(path.absolute())


@pytest.fixture
def mock_cells(monkeypatch):
    """Return the runs of each leaderboard written."""
    mock = f'#!/bin/sh\nexec "{sys.executable}" -S "{ROOT}/tests/study/mock_training.py" "$@"\n'
    monkeypatch.setattr(sys, "executable", program(Path("python"), mock))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    boards = []
    monkeypatch.setattr(leaderboard, "write_leaderboard", lambda runs, out: boards.append(runs) or "")
    return boards


def unread(cell, processes):
    return checking.check(vetting._flags(cell), processes, quick=True), []


@pytest.fixture
def ranked(mock_cells, monkeypatch):
    """Write study.toml, whose check is a mock too."""
    monkeypatch.setattr(checking, "check", lambda *_, **__: [])
    monkeypatch.setattr(vetting, "_vetted", unread)
    Path("study.toml").write_text(STUDY)
    Path("task.py").write_text("_base_ = ['base.py']")
    Path("base.py").write_text("_base_ = 'mmext::upernet_cvt13_ade20k.py'\nrate = 1")
    Path("weights.pth").write_text("one")
    yield mock_cells
    for name in ("hold", "slow_save"):
        Path(name).unlink(missing_ok=True)


def sweep(*flags, expect=0):
    status, out, err = call("sweep", "study.toml", *flags)
    assert status == expect, err
    return out + err


def starts(backbone, seed=0):
    path = RUNS / backbone / f"seed{seed}/starts"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.mark.parametrize(("fault", "cause"), [("fail", "The loss is not finite."), ("kill", "killed")])
def test_a_failed_cell_spares_the_rest_and_is_tried_again(ranked, fault, cause):
    Path(f"{fault}_cvt13").touch()
    assert "1 of 2 cells did not finish: task/cvt13/seed0" in sweep(expect=1)
    assert f"failed   {cause}" in sweep("--status")
    assert ranked == [[RUNS.absolute() / "resnet50/seed0/result.json"]]
    Path(f"{fault}_cvt13").unlink()
    assert "done     mIoU 12.50" in sweep()
    assert (len(starts("cvt13")), len(starts("resnet50")), len(ranked[-1])) == (2, 1, 2)


def test_a_damaged_record_is_not_done(ranked):
    sweep()
    (RUNS / "cvt13/seed0/result.json").write_text('{"metr')
    assert "result.json is missing or damaged" in sweep("--status")
    sweep()
    assert (len(starts("cvt13")), len(starts("resnet50"))) == (2, 1)


def test_every_cell_is_checked_before_any_starts(ranked, monkeypatch):
    def check(flags, processes, quick):
        found = f"{flags.cfg_options} on {processes}, weights here: {Path(flags.pretrained or '?').exists()}"
        return [found] * (flags.backbone == "resnet50")

    monkeypatch.setattr(checking, "check", check)
    edit("study.toml", "[tasks.task]", "note = 'Ask for weights.'\n[tasks.task]\ncfg_options = ['a.b=(1,2)']")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    message = refusal("sweep", "../study.toml", "--gpus", 2)
    assert "task/resnet50:\n  {'a.b': (1, 2)} on 2, weights here: True" in message and "Ask for weights." in message
    monkeypatch.chdir("..")
    assert "passed" in sweep("--check", "--skip", "resnet50")
    assert not RUNS.exists()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("study.toml", "[backbones.cvt13]", "iters = 9\n[backbones.cvt13]"), "iters was unset, is now 9"),
        (("study.toml", '"task.py"', '"task.py"\ndata_root = "other"'), "data_root was unset"),
        (("study.toml", 'pretrained = "weights.pth"', ""), "is now unset"),
        (("base.py", "rate = 1", "rate = 2"), "config was task with contents"),
        (("weights.pth", "one", "other"), "pretrained was contents"),
    ],
)
def test_a_cell_whose_settings_changed_is_not_done(ranked, change, named):
    sweep("--only", "resnet50")
    edit(*change)
    assert states("study.toml")["task/resnet50/seed0"] == "changed"
    assert named in sweep(expect=2)
    sweep("--skip", "resnet50")
    assert ranked[-1] == [RUNS.absolute() / "cvt13/seed0/result.json"]


def test_changed_cells_are_kept_or_redone_and_nothing_is_deleted(ranked):
    sweep()
    edit("weights.pth", "one", "other")
    sweep("--changed", "keep")
    assert set(states("study.toml").values()) == {"done"} and len(starts("resnet50")) == 1
    edit("weights.pth", "other", "a third")
    before = sorted(path.name for path in (RUNS / "resnet50/seed0").iterdir())
    assert "resnet50/seed0  running" in sweep("--changed", "redo")
    assert sorted(path.name for path in Path("work_dirs/study/.superseded").glob("*/task/*/seed0/*")) == before
    assert set(states("study.toml").values()) == {"done"}
    assert len(find_records([Path("work_dirs")])[1]) == 2  # a line on each mock record that a leaderboard meets


def test_what_cannot_affect_a_result_leaves_it_done(ranked):
    sweep()
    edit("base.py", "rate = 1", "rate=1  # tuned")
    Path("weights.pth").rename("moved.pth")
    edit("study.toml", "weights.pth", "moved.pth")
    edit("study.toml", "[tasks.task]", "amp = false\nseeds = [1, 0]\n[tasks.task]")
    sweep()
    Path("moved.pth").unlink()
    assert set(states("study.toml", "--only", "seed1").values()) == {"done"}
    assert [len(starts(name, seed)) for name in ("cvt13", "resnet50") for seed in (0, 1)] == [1] * 4


def test_a_cell_resumed_after_its_weights_were_deleted_ends_done(ranked):
    sweep("--only", "resnet50")
    for path in (Path("weights.pth"), RUNS / "resnet50/seed0/result.json"):
        path.unlink()
    assert "1 done" in sweep("--only", "resnet50")


def test_labels_weights_and_modules_that_the_study_does_not_name_are_watched(mock_cells, data):
    shutil.copytree(data / "ade20k", "data/ade20k")
    config = narrow_config("upernet_convnext_tiny_ade20k", Path("data"))
    Path("sizes.py").write_text("WIDTHS = (4, 4, 4, 4)")
    plain = (ROOT / "configs/examples/my_backbone.py").read_text()
    Path("mine.py").write_text(plain.replace("(32, 64, 128, 256)", "__import__('sizes').WIDTHS"))
    Path("other.py").write_text(plain.replace("(32, 64, 128, 256)", "(4, 4, 4, 4)"))  # a class of the same name
    torch.save({f"stage{n}.1.weight": torch.ones(4) for n in range(4)}, "whole.pth")
    Path("study.toml").write_text(f"""
        [tasks.task]
        config = "{config.name}"
        [backbones."mine.py"]
        pretrained = "none"
        [backbones."other.py"]
        cfg_options = ["load_from=whole.pth"]
    """)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checking, "load_model", lambda *_: None)
        sweep()
    mask = next(Path("data/ade20k/annotations/training").iterdir())
    for path, changed in ((Path("sizes.py"), {"mine"}), (Path("whole.pth"), {"other"}), (mask, {"mine", "other"})):
        content = path.read_bytes()
        path.write_bytes(content + b" + ()")
        assert {cell.split("/")[1] for cell, state in states("study.toml").items() if state == "changed"} == changed
        assert f"{mask.parent if path == mask else path} was contents" in sweep(expect=2)
        path.write_bytes(content)
    edit("sizes.py", " = ", "=")
    (mask.parent / ".DS_Store").touch()
    assert set(states("study.toml").values()) == {"done"}


@pytest.fixture
def other_sweep(ranked):
    Path("hold").touch()
    command = [Path(sys.prefix, "bin/python"), "-c", MOCKED_SWEEP, sys.executable]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: states("study.toml")["task/cvt13/seed0"] == "running" and starts("cvt13"))
            yield process
        finally:
            process.kill()


def test_a_second_sweep_is_refused_and_a_signalled_one_lets_its_cell_save(other_sweep):
    assert "Another sweep" in sweep(expect=2)
    other_sweep.terminate()
    assert other_sweep.wait(30) == 75
    assert states("study.toml") == {"task/cvt13/seed0": "stopped", "task/resnet50/seed0": "new"}


def test_a_cell_that_is_still_saving_keeps_its_place_and_is_not_started_twice(other_sweep, monkeypatch):
    Path("slow_save").touch()
    other_sweep.kill()
    other_sweep.wait()
    Path("hold").unlink()
    meanwhile, wait = [], Local.wait

    def finish_saving(launcher):
        if not meanwhile:
            meanwhile.extend(len(starts(name)) for name in ("cvt13", "resnet50"))
            Path("slow_save").unlink()
        wait(launcher)

    monkeypatch.setattr(Local, "wait", finish_saving)
    sweep()
    assert meanwhile == [1, 0]
    assert (len(starts("cvt13")), len(starts("resnet50"))) == (2, 1)


def test_cells_share_out_the_visible_gpus(ranked, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,5,3,GPU-a")
    sweep("--jobs", 2)
    assert [starts(name)[0]["gpus"] for name in ("cvt13", "resnet50")] == ["7,5", "3,GPU-a"]
    assert {"--nproc-per-node=2", "--launcher=pytorch"} <= set(starts("cvt13")[0]["arguments"])


@pytest.mark.parametrize(
    ("visible", "gpus", "jobs", "expected"),
    [(0, None, None, [1]), (0, 2, 2, [2, 2]), (8, None, None, [8]), (6, None, None, [4]), (3, 1, None, [1, 1, 1])],
)
def test_default_shares(visible, gpus, jobs, expected, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [len(slot) for slot in Local(visible, gpus, jobs).slots] == expected
    with pytest.raises(UserError, match="2 are visible"):
        Local(2, 4, jobs)


def test_no_job_is_submitted_again_while_slurm_does_not_answer(ranked, monkeypatch):
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    program(Path("bin/sbatch"), '#!/bin/sh\nprintf "%s\\n" "$@" >>submitted; echo 7')
    program(Path("bin/squeue"), "#!/bin/sh\necho 'Socket timed out' >&2; exit 1")
    assert "scancel 7" in sweep("--slurm", "--detach", "--only", "cvt13")
    assert states("study.toml")["task/cvt13/seed0"] == "unknown"
    assert "Socket timed out" in sweep("--slurm", "--detach", expect=2)
    assert Path("submitted").read_text().count("--parsable") == 1
    assert "backslash" in sweep("--slurm", "--work-dir", "a\\b", expect=2)


def test_options_that_would_lose_track_of_cells_are_refused(ranked):
    assert "--slurm" in sweep("--partition", "gpu", expect=2)
    assert "SLURM_CLUSTERS" in sweep("--slurm", "--sbatch-arg=--clusters=other", expect=2)
