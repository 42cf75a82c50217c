import importlib
import sys
from pathlib import Path

import pytest

from mmext.engine.own_code import code_digest

FILES = {
    "__init__.py": "",
    "net.py": """
import lab.gains
from torch import nn
from . import shifts
from .ops import scaled

class Net(nn.Module):
    def forward(self, x):
        return scaled(x) * lab.gains.GAIN + shifts.shift()
""",
    "gains.py": "GAIN = 11\nOTHER = 21",
    "shifts.py": "def shift():\n    return 12  # 22",
    "ops.py": "from lab.rates import RATE\ndef scaled(x):\n    return 13 * RATE * x\ndef unused():\n    return 23",
    "rates.py": "from . import ops\nRATE = 14",
}


@pytest.fixture
def net(monkeypatch):
    Path("lab").mkdir()
    for name, text in FILES.items():
        Path("lab", name).write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("lab.net").Net()
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def test_what_a_backbone_imports_from_its_authors_files_counts_and_nothing_else_in_them(net):
    original, noticed = code_digest(net), []
    for number in ("11", "12", "13", "14", "21", "22", "23"):
        for name, text in FILES.items():
            Path("lab", name).write_text(text.replace(number, "0"))
        noticed += [number] * (code_digest(net) != original)
    assert noticed == ["11", "12", "13", "14"]
