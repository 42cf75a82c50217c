import configparser
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT


def test_the_wheel_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("mmext/**/__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"mmext.configs"}


def test_the_wheel_holds_every_file_that_is_not_code():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    listed = {
        path
        for package, patterns in setup["options.package_data"].items()
        for pattern in patterns.split(", ")
        for path in ROOT.joinpath(*package.split(".")).glob(pattern)
    }
    assert {path for path in ROOT.glob("mmext/**/[!.]*.*") if path.suffix not in (".py", ".pyc")} == listed


def test_scoring_imports_no_model(data):
    Path("none.json").write_text("[]")
    arguments = "mask_rcnn_cvt13_coco", "none.json", "--data-root", data / "coco"
    command = sys.executable, "-Ximporttime", ROOT / "tools" / "score.py", *arguments
    done = subprocess.run(command, capture_output=True, text=True)
    assert "mask_AP 0.00" in done.stdout
    assert set(re.findall(r" (torch|torchvision|timm|mmdet|mmseg)$", done.stderr, re.MULTILINE)) == {"torch"}


@pytest.mark.parametrize(("command", "expected"), [(["list.py"], "papers/moco_mask"), (["train.py", "-h"], "--resume")])
def test_light_commands_do_not_import_torch(command, expected):
    script, *flags = command
    done = subprocess.run(
        [sys.executable, "-Ximporttime", ROOT / "tools" / script, *flags], capture_output=True, text=True
    )
    assert expected in done.stdout
    assert " torch\n" not in done.stderr and " mmext.cli\n" in done.stderr
