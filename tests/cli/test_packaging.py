import configparser
import subprocess
import sys

import pytest

from tests.helpers import ROOT


def test_the_wheel_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("mmext/**/__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"mmext.configs"}


@pytest.mark.parametrize(("command", "expected"), [(["list.py"], "papers/moco_mask"), (["train.py", "-h"], "--resume")])
def test_light_commands_do_not_import_torch(command, expected):
    script, *flags = command
    done = subprocess.run(
        [sys.executable, "-Ximporttime", ROOT / "tools" / script, *flags], capture_output=True, text=True
    )
    assert expected in done.stdout
    assert " torch\n" not in done.stderr and " mmext.cli\n" in done.stderr
