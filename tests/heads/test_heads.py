import pytest
import torch
from mmengine.structures import PixelData
from mmseg import models as stock
from mmseg.structures import SegDataSample

from mmext import heads
from mmext.backbones import InputSpec
from mmext.ops import high_pass

FILTER = dict(sigma=5.0, kernel_size=11)


def samples(labels):
    return [SegDataSample(gt_sem_seg=PixelData(data=mask[None])) for mask in labels]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("UPerHead", {}),
        ("UPerHead", dict(align_corners=True, norm_cfg=None)),
        ("UPerHead", dict(loss_decode=dict(type="mmseg.CrossEntropyLoss", avg_non_ignore=True, loss_weight=0.4))),
        ("UPerHead", dict(loss_decode=dict(type="mmseg.DiceLoss"))),
        ("FCNHead", dict(in_channels=6, in_index=2)),
    ],
)
def test_keys_losses_and_gradients_equal_the_stock_heads(name, options):
    arguments = dict(in_channels=[4, 5, 6, 7], in_index=[0, 1, 2, 3], channels=8, num_classes=5, dropout_ratio=0)
    arguments |= dict(norm_cfg=dict(type="BN")) | options
    ours, theirs = (getattr(package, name)(**arguments).double() for package in (heads, stock))
    ours.load_state_dict(theirs.state_dict())
    sizes = [(25, 33), (13, 17), (7, 9), (4, 5)]
    maps = [torch.randn(3, 4 + i, *size, dtype=torch.float64, requires_grad=True) for i, size in enumerate(sizes)]
    labels = torch.randint(5, (3, 97, 131))
    labels[:, :9] = 255
    outcomes = []
    for head in (ours, theirs):
        losses = {key: value.double().sum() for key, value in head.loss(maps, samples(labels), None).items()}
        total = sum(value for key, value in losses.items() if "loss" in key)
        grads = torch.autograd.grad(total, [*maps, *head.parameters()], allow_unused=True)
        outcomes.append((losses, grads, head.state_dict()))
    torch.testing.assert_close(*outcomes, rtol=1e-5, atol=1e-7)


def test_a_wholly_unlabelled_batch_has_no_loss():
    head = heads.FCNHead(in_channels=3, channels=4, num_classes=5)
    losses = head.loss([torch.randn(2, 3, 4, 4)], samples(torch.full((2, 16, 16), 255)), None)
    assert {key: value.item() for key, value in losses.items()} == {"loss_ce": 0, "acc_seg": 0}


def test_normalisation_equals_the_stock_preprocessors():
    spec, images = InputSpec(), [torch.randint(256, (3, 20, 30), dtype=torch.uint8)]
    theirs = stock.SegDataPreProcessor(spec.mean, spec.std, bgr_to_rgb=True)({"inputs": images})
    assert torch.equal(heads.SegPreprocessor()({"inputs": images})["inputs"], theirs["inputs"])


def test_the_filter_acts_before_padding():
    preprocessor, image = heads.DetPreprocessor(pad_size_divisor=32), torch.randint(256, (3, 20, 30), dtype=torch.uint8)
    plain = preprocessor({"inputs": [image]})["inputs"][0, :, :20, :30]
    preprocessor.adopt(InputSpec(high_pass=FILTER))
    filtered = preprocessor({"inputs": [image]})["inputs"][0]
    torch.testing.assert_close(filtered[:, :20, :30], high_pass(plain, **FILTER))
    assert not filtered[:, 20:].any() and not filtered[:, :, 30:].any()


def test_the_config_overrides_the_weights_but_not_a_trained_model():
    preprocessor = heads.SegPreprocessor(mean=(1, 2, 3), high_pass=False)
    brought = InputSpec((7, 8, 9), (4, 5, 6), FILTER)
    preprocessor.adopt(brought)
    assert preprocessor.spec == InputSpec((1, 2, 3), (4, 5, 6), None)
    trained = heads.SegPreprocessor()
    trained.adopt(brought)
    preprocessor.load_state_dict(trained.state_dict())
    assert preprocessor.spec == brought
