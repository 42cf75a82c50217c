"""The fast parts of a detector against the stock ones."""

import copy

import pytest
import torch
from mmdet import models as stock
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks, encode_mask_results
from mmengine import ConfigDict, DefaultScope
from mmengine.structures import InstanceData

from mmext import heads
from mmext.engine.config import read_config
from mmext.engine.rcnn_parts import narrow_heads
from mmext.evaluation.run_lengths import encode_masks
from tests.helpers import relative_error

HEIGHT, WIDTH = 96, 160


@pytest.fixture(autouse=True)
def mmdet_scope():
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


@pytest.fixture(scope="module")
def model():
    cfg = read_config("mask_rcnn_convnext_tiny_coco").model
    narrow_heads(cfg, width=8, regions=64)
    return cfg


def both(name, cfg, **more):
    arguments = {key: value for key, value in cfg.items() if key != "type"} | more
    ours, theirs = (getattr(package, name)(**copy.deepcopy(arguments)) for package in (heads, stock))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def pyramid(levels):
    sizes = [(-(-HEIGHT // 2**level), -(-WIDTH // 2**level)) for level in range(2, 2 + levels)]
    return [torch.randn(2, 8, *size, requires_grad=True) for size in sizes]


def boxes(count, spill=0):
    corners = torch.rand(count, 2, 2) * torch.tensor([WIDTH + 2 * spill, HEIGHT + 2 * spill]) - spill
    return corners.sort(dim=1).values.flatten(1)


def test_proposal_losses_gradients_and_proposals(model):
    maps, meta = pyramid(5), dict(img_shape=(HEIGHT, WIDTH), pad_shape=(HEIGHT, WIDTH))
    objects = [InstanceData(bboxes=boxes(count), labels=torch.zeros(count, dtype=torch.long)) for count in (5, 0)]
    samples = [DetDataSample(gt_instances=one, metainfo=meta) for one in objects]
    outcomes = []
    for head in both("RPNHead", model.rpn_head, train_cfg=model.train_cfg.rpn):
        torch.manual_seed(1)
        losses, proposals = head.loss_and_predict(maps, samples, model.train_cfg.rpn_proposal)
        grads = torch.autograd.grad(sum(map(sum, losses.values())), [*maps, *head.parameters()])
        outcomes.append((losses, grads, [image.bboxes for image in proposals]))
    assert sum(outcomes[0][0]["loss_rpn_bbox"]) > 0
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize("finest_scale", [8, 56])
def test_pooled_regions_and_their_gradients(model, finest_scale):
    odd = torch.tensor(
        [[5, 5, 5, 5], [0, 40, WIDTH, 40.5], [0, 0, WIDTH, HEIGHT], [400, 400, 500, 500], [8, 8, 36, 36]]
    )
    regions, maps = torch.cat([boxes(200, spill=30), odd]), pyramid(4)
    rois, grad = torch.cat([torch.randint(2, (len(regions), 1)), regions], dim=1), torch.randn(len(regions), 8, 7, 7)
    outcomes = []
    for extractor in both("SingleRoIExtractor", model.roi_head.bbox_roi_extractor, finest_scale=finest_scale):
        pooled = extractor(maps, rois)
        outcomes.append((pooled, torch.autograd.grad(pooled, maps, grad)))
    torch.testing.assert_close(*outcomes, atol=5e-5, rtol=1e-5)


def test_boxes_of_a_diverged_model_are_pooled_without_a_fault(model):
    extractor, _ = both("SingleRoIExtractor", model.roi_head.bbox_roi_extractor)
    rois = torch.tensor([[0, torch.nan, 0, 9, torch.nan], [1, 0, 0, torch.inf, 9], [1, 9, 9, 2, 20]])
    assert extractor(pyramid(4), rois).isfinite().all()


def test_mask_targets(model):
    bitmaps = (torch.rand(3, HEIGHT // 8, WIDTH // 8) > 0.5).repeat_interleave(8, 1).repeat_interleave(8, 2).byte()
    objects = [InstanceData(masks=BitmapMasks(bitmaps[:count].numpy(), HEIGHT, WIDTH)) for count in (3, 0)]
    sampled = [ConfigDict(pos_priors=boxes(n, spill=9), pos_assigned_gt_inds=torch.randint(3, (n,))) for n in (20, 0)]
    pair = both("FCNMaskHead", model.roi_head.mask_head)
    ours, theirs = (head.get_targets(sampled, objects, model.train_cfg.rcnn) for head in pair)
    assert 0.3 < ours.mean() < 0.7 and torch.equal(ours, theirs)


@pytest.mark.parametrize(("threshold", "averaged"), [(0.5, False), (0.2, False), (0.5, True)])
def test_pasted_and_encoded_masks(model, threshold, averaged):
    regions = torch.cat([boxes(30), torch.tensor([[7.2, 3, 7.2, 50], [0, 0, WIDTH, HEIGHT]])])
    logits, labels = 3 * torch.randn(32, 80, 28, 28), torch.randint(80, (32,))
    meta, outcomes = dict(scale_factor=(0.8, 0.75), ori_shape=(128, 200)), []
    for head in both("FCNMaskHead", model.roi_head.mask_head):
        found = [InstanceData(bboxes=regions.clone(), labels=labels)]
        masks = [logits.sigmoid() if averaged else logits]
        outcomes += head.predict_by_feat(masks, found, [meta], ConfigDict(mask_thr_binary=threshold), True, averaged)
    ours, theirs = outcomes
    assert relative_error(ours.bboxes, theirs.bboxes) == 0
    assert ours.masks.sum() > 50_000 and (ours.masks != theirs.masks).sum() <= 3  # values that round at the threshold
    expected = [one | {"counts": one["counts"].decode()} for one in encode_mask_results(ours.masks.numpy())]
    assert encode_masks(ours.masks) == encode_masks(ours.masks.contiguous()) == expected
