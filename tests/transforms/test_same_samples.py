"""From the same random state, the shipped pipelines give the stock pipelines' samples."""

import mmseg.datasets
import numpy as np
import pytest
import torch
from mmengine import DefaultScope
from mmengine.dataset import Compose
from mmengine.registry import DATASETS

from benchmarks.stock import stock_pipeline
from mmext import transforms
from mmext.data.sampler import seed_host_generators
from mmext.engine.compose import use_crops
from mmext.engine.config import read_config


def paired_samples(cfg, root, after=(), levels=0):
    """Both sides load the files alike, so that only the transforms differ."""
    cfg.train_dataloader.dataset.data_root = str(root)
    steps = cfg.train_dataloader.dataset.pipeline
    steps[-1:-1] = after
    loaders = [step for step in steps if step["type"] in ("mmext.LoadImage", "mmext.LoadMask")]
    stock = loaders + stock_pipeline(steps[len(loaders) :])
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        dataset, pipelines = DATASETS.build(cfg.train_dataloader.dataset), (Compose(steps), Compose(stock))
        for seed in range(40):
            pair = []
            for pipeline in pipelines:
                seed_host_generators(seed)
                pair.append(pipeline(dataset.get_data_info(seed % len(dataset))))
            torch.testing.assert_close(pair[0]["inputs"].int(), pair[1]["inputs"].int(), atol=levels, rtol=0)
            assert pair[0]["data_samples"].metainfo == pair[1]["data_samples"].metainfo
            yield [sample["data_samples"] for sample in pair]


def test_segmentation(data):
    cfg = read_config("upernet_convnext_tiny_ade20k")
    use_crops(cfg, scale=(400, 100), crop=(60, 70))
    del cfg.train_dataloader.dataset.pipeline[-2]  # the colour jitter, which would magnify the resize's rounding
    for ours, theirs in paired_samples(cfg, data / "ade20k", levels=1):
        assert torch.equal(ours.gt_sem_seg.data, theirs.gt_sem_seg.data)


def test_colour_jitter():
    image = np.random.default_rng(0).integers(256, size=(37, 53, 3), dtype=np.uint8)
    for seed in range(300):
        pair = []
        for package in (transforms, mmseg.datasets):
            seed_host_generators(seed)
            pair.append(package.PhotoMetricDistortion()({"img": image.copy()})["img"])
        assert np.array_equal(*pair)


@pytest.mark.parametrize("after", [[], [dict(type="RandomFlip", prob=1.0, direction="diagonal"), dict(type="Rotate")]])
def test_detection_with_masks(data, after):
    for ours, theirs in paired_samples(read_config("mask_rcnn_convnext_tiny_coco"), data / "coco", after):
        ours, theirs = ours.gt_instances, theirs.gt_instances
        assert torch.equal(ours.bboxes.tensor, theirs.bboxes.tensor)
        assert type(ours.masks) is type(theirs.masks) and np.array_equal(ours.masks.masks, theirs.masks.masks)
