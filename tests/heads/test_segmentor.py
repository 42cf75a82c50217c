import copy
import weakref
from types import SimpleNamespace

import pytest
import torch
from mmengine import DefaultScope
from mmseg.models import EncoderDecoder, SegTTAModel
from mmseg.structures import SegDataSample
from torch import nn

from mmext.backbones import layers
from mmext.compat import tf32
from mmext.engine.config import read_config
from mmext.errors import Stop, UserError
from mmext.registry import MODELS
from tests.helpers import narrow, relative_error


def segmentor(name="upernet_convnext_tiny_ade20k", align_corners=False, **test_cfg):
    cfg = read_config(name)
    narrow(cfg)
    cfg.model.decode_head.align_corners = align_corners
    cfg.model.test_cfg.update(test_cfg)
    with DefaultScope.overwrite_default_scope("mmseg"):
        model = MODELS.build(cfg.model).eval()
    nn.init.normal_(model.decode_head.conv_seg.weight, std=30)
    return model


@pytest.mark.parametrize(
    "test_cfg",
    [
        dict(mode="whole"),
        dict(mode="slide", crop_size=(40, 37), stride=(27, 11)),
        dict(mode="slide", crop_size=(80, 45), stride=(53, 45)),
    ],
)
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
def test_predictions_equal_the_stock_segmentors(align_corners, meta, test_cfg):
    model, images = segmentor(align_corners=align_corners, **test_cfg), torch.randn(2, 3, 67, 90)

    def samples():
        return [SegDataSample(metainfo={"img_shape": (67, 90)} | meta) for _ in images]

    stock, full = EncoderDecoder.predict(model, images, samples()), model.predict(images, samples())
    model.keeps_logits = False
    for theirs, ours, lean in zip(stock, full, model.predict(images, samples()), strict=True):
        assert relative_error(ours.seg_logits.data, theirs.seg_logits.data) < 1e-6
        assert torch.equal(ours.pred_sem_seg.data, ours.seg_logits.data.argmax(0, keepdim=True))
        assert len(ours.pred_sem_seg.data.unique()) > 1
        assert "seg_logits" not in lean and torch.equal(lean.pred_sem_seg.data, ours.pred_sem_seg.data)


@pytest.mark.parametrize("stride", [(41, 40), (0, 8), 8])
def test_windows_must_cover_the_image(stride):
    with pytest.raises(UserError, match="no longer than the crop"):
        segmentor(mode="slide", crop_size=(40, 40), stride=stride)


@torch.no_grad()
def test_views_merge_as_in_mmseg_without_being_kept(monkeypatch):
    model, sizes = segmentor(), [(40, 50), (40, 50), (64, 80), (33, 41)]
    images = [[torch.randint(256, (3, *size), dtype=torch.uint8) for _ in range(2)] for size in sizes]

    def views():
        meta = dict(ori_shape=(45, 56), img_path="a.png", flip_direction="horizontal")
        samples = [
            [SegDataSample(metainfo=meta | dict(img_shape=size, flip=i % 2)) for _ in range(2)]
            for i, size in enumerate(sizes)
        ]
        return dict(inputs=images, data_samples=samples)

    expected, step, made = SegTTAModel(model).test_step(views()), model.test_step, []

    def watched(view):
        assert not any(logits() is not None for logits in made)
        samples = step(view)
        made.extend(weakref.ref(sample.seg_logits.data) for sample in samples)
        return samples

    monkeypatch.setattr(model, "test_step", watched)
    merged = MODELS.build(dict(type="SegTTAModel", module=model)).test_step(views())
    assert len(made) == 8
    for ours, theirs in zip(merged, expected, strict=True):
        assert torch.equal(ours.pred_sem_seg.data, theirs.pred_sem_seg.data)
        assert len(ours.pred_sem_seg.data.unique()) > 1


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
    model = segmentor(name)
    model.decode_head.conv_seg.bias[3] = torch.inf
    with pytest.raises(Stop, match="not finite"):
        model.predict(torch.randn(1, 3, 67, 90), [SegDataSample(metainfo=dict(img_shape=(67, 90), ori_shape=(67, 90)))])
