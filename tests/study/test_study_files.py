import shlex
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from mmext.cli.options import picked
from mmext.cli.parser import build_parser
from mmext.engine.flags import Flags
from mmext.files import shipped_backbones, shipped_studies
from mmext.study.sweep.plan import read_study
from tests.helpers import ROOT, call, refusal
from tests.study.small_study import states

TASKS = 'tasks = ["upernet_*_ade20k"]\n'
LEAST = TASKS + 'backbones = ["cvt13"]\n'


def test_flags_add_up_and_reach_train_as_written():
    text = """
        iters = 10
        amp = true
        seeds = [3]
        cfg_options = ["a=1", "b=1"]
        [tasks.boxes]
        config = "faster_rcnn_*_voc"
        data_root = "-my data"
        iters = 20
        [backbones.cvt13]
        [backbones.other]
        backbone = "cvt13"
        pretrained = "~/w.pth"
        amp = false
        cfg_options = ["b=2"]
        [backbones."timm/resnet18.a1_in1k"]
    """
    Path("home").mkdir()
    Path("home/s.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")  # as Notepad saves it
    out = call("sweep", "home/s.toml", "--dry-run")[1]
    commands = [shlex.split(line)[1:] for line in out.splitlines() if line.startswith("mmext train")]
    first, second, third = (picked(Flags, build_parser().parse_args(command)) for command in commands)
    folder = Path("home/work_dirs/s/boxes/cvt13/seed3").absolute()
    shared = dict(data_root="-my data", backbone="cvt13", iters=20, seed=3, resume=True)
    assert first == Flags("faster_rcnn_cvt13_voc", str(folder), amp=True, cfg_options={"a": 1, "b": 1}, **shared)
    assert {key: value for key, value in asdict(second).items() if value != getattr(first, key)} == {
        "work_dir": str(folder.parent.with_name("other") / "seed3"),
        "pretrained": str(Path.home() / "w.pth"),
        "amp": False,
        "cfg_options": {"a": 1, "b": 2},
    }
    assert (third.config, third.backbone) == ("faster_rcnn_convnext_tiny_voc", "timm/resnet18.a1_in1k")
    assert not Path("home/work_dirs").exists()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (LEAST + "seed = 1", "Did you mean seeds?"),
        (LEAST + "seeds = [0, 0]", "distinct"),
        (LEAST + "seeds = []", "seeds must be"),
        (LEAST + "iters = true", "iters must be a whole number"),
        (LEAST + "iters = 2e4", "iters must be a whole number"),
        (LEAST + "data_root = 'x'", "under [tasks.NAME]"),
        (LEAST + "cfg_options = {a = 1}", "must be a list"),
        (LEAST + "cfg_options = ['randomness.seed=1']", "cannot set randomness.seed"),
        (LEAST + "amp = True", "line 3"),
        (TASKS, "There are no backbones"),
        (TASKS + "[backbones.cvt13]\npretrain = 'x'", "Did you mean pretrained?"),
        (TASKS + "[backbones.cvt13]\nseeds = [1]", "above the first table"),
        (TASKS + "[backbones.mine.py]", "in quotes"),
        (TASKS + "[backbones]\ncvt13 = 'w.pth'", "must be a table"),
        (TASKS + "[backbones.cvt13]\n[backbones.again]\nbackbone = 'cvt13'", "same settings"),
        (TASKS + "backbones = ['a/b', 'A_b']", "share a folder"),
        (TASKS + "backbones = ['..']", "cannot name a folder"),
        (LEAST.replace("ade20k", "ade2k"), "Did you mean upernet_convnext_tiny_ade20k?"),
    ],
)
def test_mistakes_are_named(text, named):
    Path("s.toml").write_text(text)
    message = refusal("sweep", "s.toml", "--dry-run")
    assert named in message and "s.toml" in message


def test_a_star_finds_each_backbones_own_config_wherever_it_lies():
    for name in ("cvt13", "mine", "convnext_tiny"):
        Path(f"tuned_{name}.py").touch()
    tasks = '[tasks.own]\nconfig = "tuned_*.py"\n[tasks.shipped]\nconfig = "configs/upernet_*_ade20k.py"'
    Path("s.toml").write_text(f'backbones = ["cvt13", "mine.py", "resnet50"]\n{tasks}')
    assert [cell.config.stem for cell in read_study("s.toml").cells] == [
        *("tuned_cvt13", "tuned_mine", "tuned_convnext_tiny"),
        *("upernet_cvt13_ade20k", "upernet_convnext_tiny_ade20k", "upernet_convnext_tiny_ade20k"),
    ]


def test_only_and_skip():
    chosen = states("four_families", "--only", "coco", "voc", "cvt13", "--skip", "seed1", "seed2")
    assert list(chosen) == ["coco/cvt13/seed0", "voc/cvt13/seed0"]
    assert "Did you mean cvt13?" in refusal("sweep", "four_families", "--only", "cvt31")


@pytest.mark.parametrize("name", shipped_studies())
def test_shipped_studies_run_from_here_and_can_be_copied(name):
    study = read_study(name)
    assert study.work_dir == Path("work_dirs", name).resolve() and "pretrain_mscn_r50" in study.note
    assert {cell.flags["backbone"] for cell in study.cells} <= set(shipped_backbones())
    assert {"iters" in cell.flags for cell in study.cells} == {name == "short"}
    assert call("sweep", name, "--copy-to", "mine.toml")[0] == 0
    assert [cell.flags for cell in read_study("mine.toml").cells] == [cell.flags for cell in study.cells]
    assert "exists" in refusal("sweep", name, "--copy-to", "mine.toml")


def test_a_dry_run_does_not_import_torch():
    command = [sys.executable, "-Ximporttime", ROOT / "tools/sweep.py", "four_families", "--dry-run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "48 new" in done.stdout
    assert " torch\n" not in done.stderr and " mmext.study.sweep.driver\n" in done.stderr
