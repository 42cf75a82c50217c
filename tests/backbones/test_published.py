"""Our backbones are the authors': same feature maps, parameter counts and decay tables."""

from pathlib import Path

import numpy as np
import pytest
import torch

from mmext.backbones import ConvNeXt, CvT, RepLKNet
from tests.backbones.golden import weights
from tests.helpers import relative_error

GOLDEN = Path(weights.__file__).parent


def parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def outline(family, **arguments):
    with torch.device("meta"):
        return family(**arguments)


@pytest.mark.parametrize(("name", "family"), [("replknet31b", RepLKNet), ("cvt13", CvT), ("convnext_tiny", ConvNeXt)])
@torch.no_grad()
def test_feature_maps_equal_the_authors(name, family, tmp_path):
    path = tmp_path / "classifier.pth"
    torch.save(weights.state_dict(GOLDEN / f"{name}.json"), path)
    network = family(drop_path_rate=0.0, out_norm=False, init_cfg=dict(type="Pretrained", checkpoint=str(path)))
    network.init_weights()
    path.unlink()
    golden = np.load(GOLDEN / f"{name}.npz")

    def error(network, mode):
        maps = network.train(mode == "train")(weights.images())
        return max(relative_error(maps[i][:, ::16], golden[f"{mode}_{i}"]) for i in range(len(golden) // 2))

    assert error(network, "eval") < 1e-4
    assert error(network.for_inference(), "eval") < 1e-4
    assert error(network, "train") < 2e-3


@pytest.mark.parametrize(
    ("arch", "plain", "merged"),
    [
        ("3", 70_879_360, 70_867_328),
        ("7", 71_685_504, 71_348_608),
        ("13", 73_129_344, 72_792_448),
        ("25", 77_682_048, 77_345_152),
        ("31B", 78_837_120, 78_500_224),
        ("31L", 171_130_944, 170_625_600),
        ("XL", 333_382_656, 333_346_560),
    ],
)
def test_replknet_parameters(arch, plain, merged):
    network = outline(RepLKNet, arch=arch, out_norm=False)
    assert (parameters(network), parameters(network.merge_kernels())) == (plain, merged)


@pytest.mark.parametrize(
    ("family", "arguments", "count"),
    [
        (RepLKNet, dict(arch="XL"), 333_382_656 + 7680),
        (CvT, dict(arch="13", out_norm=False), 19_611_712),
        (CvT, dict(arch="21", out_norm=False), 31_236_928),
        (CvT, dict(arch="W24", out_norm=False), 276_169_344),
        (ConvNeXt, dict(arch="tiny"), 27_821_472),
        (ConvNeXt, dict(arch="small"), 49_456_032),
        (ConvNeXt, dict(arch="base"), 87_568_256),
        (ConvNeXt, dict(arch="large"), 196_233_024),
        (ConvNeXt, dict(arch="xlarge"), 348_151_552),
    ],
)
def test_other_parameters(family, arguments, count):
    assert parameters(outline(family, **arguments)) == count


@pytest.mark.parametrize(("arch", "layers"), [("tiny", 6), ("base", 12)])
def test_convnext_depths_equal_mmsegs(arch, layers):
    from mmseg.engine.optimizers import layer_decay_optimizer_constructor as stock

    network = outline(ConvNeXt, arch=arch)
    by_layer, by_stage = network.layer_depths(), network.stage_depths()
    assert by_layer.top == by_stage.top == layers + 1
    for name, _ in network.named_parameters():
        assert by_layer.of(name) == stock.get_layer_id_for_convnext(f"backbone.{name}", layers)
        assert by_stage.of(name) == stock.get_stage_id_for_convnext(f"backbone.{name}", layers + 2)


def test_replknet_depths_are_the_authors():
    depths = outline(RepLKNet, arch="XL").layer_depths()
    names = ["stem", "stages.0.blocks", "transitions.0", "transitions.1", "stages.2.blocks.3", "stages.2.blocks.35"]
    names += ["transitions.2", "stages.3.blocks", "stages.3.norm"]
    assert [depths.of(f"{name}.weight") for name in names] == [0, 1, 1, 2, 3, 11, 11, 12, 13]


def test_drop_path_rates_are_the_authors():
    replknet, cvt = outline(RepLKNet, drop_path_rate=0.46), outline(CvT)
    rates = [block.drop_path.drop_prob for stage in replknet.stages for block in stage.blocks]
    assert rates == pytest.approx([0.02 * (index // 2) for index in range(48)])
    assert [block.drop_path.drop_prob for block in cvt.stage1.blocks] == [0, 0]
    assert [block.drop_path.drop_prob for block in cvt.stage2.blocks] == pytest.approx(np.linspace(0, 0.1, 10))
