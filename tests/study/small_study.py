"""Two narrow backbones x two tasks x two seeds, under names that a shell or Slurm would misread."""

import json
import re
from pathlib import Path

from tests.helpers import NARROW, call, narrow_config

HOME = Path("my %j study; `touch ran`")
ODD_NAME = "a b;$(touch ran) %x 'c'"
STEPS = 4


def write(data):
    """The second seed's runs wait at their third step while HOME/hold exists."""
    HOME.mkdir()
    (HOME / "hold").touch()
    hook = "custom_hooks = [dict(type='tests.engine.processes.Slowly', from_seed=1)]"
    for name in ("upernet_convnext_tiny_ade20k", "faster_rcnn_convnext_tiny_voc"):
        narrow_config(name, data, hook, HOME)
    for name, kind in (("first", "mmext.ConvNeXt"), ("second", "mmext.CvT")):
        settings = dict(lr=1e-3, weight_decay=0.05)
        backbone = dict(model=dict(type=kind, **NARROW[kind]), segmentation=settings, detection=settings)
        (HOME / f"{name}.py").write_text(f"backbone = {backbone}")
    (HOME / "voc $HOME").symlink_to(data / "voc")
    (HOME / "study.toml").write_text(f"""
        seeds = [0, 1]
        iters = {STEPS}
        cfg_options = ["train_dataloader.num_workers=0", "val_dataloader.num_workers=0"]
        [tasks]
        segmentation = {{config = "upernet_convnext_tiny_ade20k.py"}}
        detection = {{config = "faster_rcnn_convnext_tiny_voc.py", data_root = "voc $HOME"}}
        [backbones]
        "{ODD_NAME}" = {{backbone = "first.py", pretrained = "none"}}
        "second.py" = {{pretrained = "none"}}
    """)
    return HOME / "study.toml"


def states(study, *flags):
    status, out, err = call("sweep", study, "--status", *flags)
    assert status == 0, err
    return dict(re.findall(r"^(.+/seed\d+) +(\w+)", out, re.MULTILINE))


def held():
    return sorted(HOME.rglob("held"))


def records():
    return {path: path.stat().st_mtime_ns for path in HOME.rglob("result.json")}


def assert_each_step_ran_once(finished_before):
    now = records()
    assert len(finished_before) == 4 and len(now) == 8 and finished_before.items() <= now.items()
    for path in now:
        assert path.with_name("steps_0").read_text().split() == [str(step) for step in range(STEPS)]
    runs = [json.loads(path.read_text()) for path in now]
    assert {(run["backbone"], run["task"], run["seed"]) for run in runs} == {
        (backbone, task, seed)
        for backbone in ("first", "second")
        for task in ("segmentation", "detection")
        for seed in (0, 1)
    }
    table = (HOME / "work_dirs/study/leaderboard/leaderboard.csv").read_text()
    assert "first" in table and "second" in table
    assert not list(Path().rglob("ran"))
