import pytest
import torch
from mmseg import models as stock

from mmext import heads
from tests.heads.test_heads import samples
from tests.helpers import relative_error

SIZES = [(49, 65), (25, 33), (13, 17), (7, 9)]
HEADS = {
    "UPerHead": dict(in_channels=[16, 32, 48, 64], in_index=[0, 1, 2, 3]),
    "FCNHead": dict(in_channels=48, in_index=2),
}


def loss_and_gradients(head, maps, labels, dtype):
    leaves = [x.to(head.conv_seg.weight.dtype).requires_grad_() for x in maps]
    with torch.autocast(labels.device.type, dtype, enabled=dtype.itemsize == 2):
        loss = head.loss(leaves, samples(labels), None)["loss_ce"]
    # Scaled as a loss scaler would, since float16 cannot hold the gradient of a mean over so many pixels.
    grads = torch.autograd.grad(1024 * loss, [*leaves, *head.parameters()], materialize_grads=True)
    return loss, *(torch.cat([grad.flatten() for grad in part]) for part in (grads[:4], grads[4:]))


@pytest.mark.parametrize(("name", "align_corners"), [("UPerHead", False), ("UPerHead", True), ("FCNHead", False)])
def test_a_head_is_as_close_to_the_exact_result_as_the_stock_one(name, align_corners, precision, device):
    """A rounding error that flips a ReLU costs far more than its own size, so the stock head sets the scale."""
    dtype, tolerance = precision
    arguments = dict(channels=32, num_classes=19, dropout_ratio=0, norm_cfg=dict(type="BN"), **HEADS[name])
    ours, theirs = (getattr(p, name)(**arguments, align_corners=align_corners).to(device) for p in (heads, stock))
    ours.load_state_dict(theirs.state_dict())
    maps = [torch.randn(4, 16 * (i + 1), *size, device=device) for i, size in enumerate(SIZES)]
    maps = [x.contiguous(memory_format=torch.channels_last) for x in maps]
    labels = torch.randint(19, (4, 193, 257), device=device)
    labels[:, :9] = 255
    outcomes = [loss_and_gradients(head, maps, labels, dtype) for head in (ours, theirs)]
    exact = loss_and_gradients(theirs.double(), maps, labels, torch.float64)
    for our_value, their_value, value in zip(*outcomes, exact, strict=True):
        allowed = tolerance if value.dim() == 0 else max(tolerance, 5e-3)
        assert relative_error(our_value, value) < allowed + 3 * relative_error(their_value, value)
