import copy
from types import SimpleNamespace

import pytest
import torch
from mmengine import DefaultScope
from mmseg.models import EncoderDecoder
from mmseg.structures import SegDataSample
from torch import nn

from mmext.backbones import layers
from mmext.compat import tf32
from mmext.engine.config import read_config
from mmext.errors import Stop
from mmext.registry import MODELS
from tests.helpers import narrow, relative_error


@pytest.mark.parametrize(
    ("align_corners", "meta"),
    [
        (False, dict(ori_shape=(67, 90))),
        (False, dict(ori_shape=(201, 333), flip=True, flip_direction="horizontal")),
        (True, dict(ori_shape=(23, 31), flip=True, flip_direction="vertical")),
        (True, dict(ori_shape=(99, 101), img_shape=(60, 85), pad_shape=(67, 90), img_padding_size=(0, 5, 0, 7))),
    ],
)
@torch.no_grad()
def test_predictions_equal_the_stock_segmentors(align_corners, meta):
    cfg = read_config("upernet_convnext_tiny_ade20k")
    narrow(cfg)
    cfg.model.decode_head.align_corners = align_corners
    with DefaultScope.overwrite_default_scope("mmseg"):
        model = MODELS.build(cfg.model).eval()
    model.decode_head.conv_seg.weight.normal_(std=30)
    images, sample = torch.randn(1, 3, 67, 90), SegDataSample(metainfo={"img_shape": (67, 90)} | meta)
    (theirs,) = EncoderDecoder.predict(model, images, [copy.deepcopy(sample)])
    (ours,) = model.predict(images, [copy.deepcopy(sample)])
    assert relative_error(ours.seg_logits.data, theirs.seg_logits.data) < 1e-6
    assert torch.equal(ours.pred_sem_seg.data, ours.seg_logits.data.argmax(0, keepdim=True))
    assert len(ours.pred_sem_seg.data.unique()) > 1
    model.keeps_logits = False
    (lean,) = model.predict(images, [sample])
    assert "seg_logits" not in lean and torch.equal(lean.pred_sem_seg.data, ours.pred_sem_seg.data)


def test_adopted_layers_keep_their_function(monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    plain = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 3, 2, 1), nn.AdaptiveAvgPool2d(6), nn.Linear(6, 2)
    )
    adopted, x = copy.deepcopy(plain), torch.randn(2, 3, 9, 31)
    layers.adopt_layers(adopted)
    assert list(map(type, adopted)) == [layers.Conv3x3, nn.Conv2d, layers.AdaptiveAvgPool2d, layers.Linear]
    assert "AdaptiveAvgPool" not in adopted[:3](x).grad_fn.name()
    outcomes = [
        (net(x), torch.autograd.grad(net(x).square().sum(), list(net.parameters()))) for net in (adopted, plain)
    ]
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize("switch", ["tf32", "ieee"])
def test_products_that_stand_for_a_convolution_follow_its_switch(monkeypatch, switch):
    seen, bmm, before = [], torch.bmm, torch.backends.cuda.matmul.fp32_precision
    monkeypatch.setattr(torch.backends.cudnn, "conv", SimpleNamespace(fp32_precision=switch))
    monkeypatch.setattr(
        torch, "bmm", lambda *both: seen.append(torch.backends.cuda.matmul.fp32_precision) or bmm(*both)
    )
    tf32.resample(torch.randn(2, 3), torch.randn(4, 3, 5, requires_grad=True)).sum().backward()
    assert seen == [switch, switch] and torch.backends.cuda.matmul.fp32_precision == before


@pytest.mark.parametrize("name", ["upernet_convnext_tiny_ade20k", "upernet_convnext_tiny_cityscapes"])
@torch.no_grad()
def test_logits_that_overflowed_give_no_prediction(name):
    cfg = read_config(name)
    narrow(cfg)
    with DefaultScope.overwrite_default_scope("mmseg"):
        model = MODELS.build(cfg.model).eval()
    model.decode_head.conv_seg.bias[3] = torch.inf
    with pytest.raises(Stop, match="not finite"):
        model.predict(torch.randn(1, 3, 67, 90), [SegDataSample(metainfo=dict(img_shape=(67, 90), ori_shape=(67, 90)))])
