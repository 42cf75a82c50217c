import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.logging import HistoryBuffer
from mmengine.runner.checkpoint import load_checkpoint
from torch.utils.data import DataLoader

from mmext.compat.workers import shielded_batches
from mmext.errors import UserError
from mmext.registry import HOOKS


@pytest.mark.parametrize(
    ("base", "kind"),
    [
        ("mmext::upernet_cvt13_ade20k.py", "mmext.Segmentor"),
        ("mmseg::_base_/models/upernet_r50.py", "EncoderDecoder"),
        ("mmdet::_base_/models/mask-rcnn_r50_fpn.py", "MaskRCNN"),
    ],
)
def test_a_config_inherits_from_an_installed_package(tmp_path, base, kind):
    (tmp_path / "mine.py").write_text(f"_base_ = {base!r}")
    assert Config.fromfile(tmp_path / "mine.py").model.type == kind


def test_a_config_may_register_its_class_again_but_not_replace_a_librarys(tmp_path):
    source = "from mmext.registry import HOOKS\n@HOOKS.register_module()\nclass {}: ...\nx = 1"
    (tmp_path / "mine.py").write_text(source.format("DefinedInAConfig"))
    first, second = (
        Config.fromfile(tmp_path / "mine.py", lazy_import=False) and HOOKS.get("DefinedInAConfig") for _ in "12"
    )
    assert first is not second
    (tmp_path / "clash.py").write_text(source.format("FactsHook"))
    with pytest.raises(KeyError, match="already registered"):
        Config.fromfile(tmp_path / "clash.py", lazy_import=False)


def test_mmengine_reopens_a_checkpoint_with_its_log_history():
    trained, fresh = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    hub = {"log_scalars": {"loss": HistoryBuffer([1.0], [1])}, "best": np.float64(3)}
    torch.save({"state_dict": trained.state_dict(), "message_hub": hub}, "stock.pth")
    load_checkpoint(fresh, "stock.pth")
    assert torch.equal(fresh.weight, trained.weight)


class Refusing:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        raise UserError("a.png is cut off.")


def test_a_workers_refusal_arrives_without_its_traceback():
    with pytest.raises(UserError) as caught, shielded_batches(DataLoader(Refusing(), num_workers=1)) as b:
        next(b)
    assert str(caught.value) == "a.png is cut off."
