import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import mmext  # noqa: F401  (before any test imports mmseg or mmdet)
from tests.helpers import write_data_sets

os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    torch.manual_seed(0)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder of tiny generated data sets, named as the configs' suffixes are. Do not change it."""
    root = tmp_path_factory.mktemp("data")
    write_data_sets(root)
    return root


@pytest.fixture(scope="session")
def real_data():
    if "MMEXT_REAL_DATA" not in os.environ:
        pytest.skip("MMEXT_REAL_DATA is not set")
    return Path(os.environ["MMEXT_REAL_DATA"])
