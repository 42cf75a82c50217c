import pytest
import torch
from mmengine.registry import MODELS, DefaultScope

from mmext.engine.config import configure_training, read_config
from mmext.engine.flags import Flags
from mmext.engine.optimisation import ParameterGroups, Schedule
from mmext.errors import UserError
from mmext.files import shipped_backbones, shipped_configs

# Millions of parameters, quoted from arXiv 2203.06717 (Tables 5, 8 and 9) and 2201.03545 (Tables 3 and 4).
PUBLISHED = {
    "upernet_convnext_tiny_ade20k": 60,
    "mask_rcnn_convnext_tiny_coco": 48,
    "cascade_mask_rcnn_convnext_tiny_coco": 86,
    "cascade_mask_rcnn_replknet31b_coco": 137,
    "papers/convnext_small_1k_upernet_ade20k": 82,
    "papers/convnext_base_22k_upernet_ade20k": 122,
    "papers/convnext_large_22k_upernet_ade20k": 235,
    "papers/convnext_xlarge_22k_upernet_ade20k": 391,
    "papers/convnext_small_1k_cascade_mask_rcnn_coco": 108,
    "papers/convnext_base_1k_cascade_mask_rcnn_coco": 146,
    "papers/convnext_large_22k_cascade_mask_rcnn_coco": 255,
    "papers/convnext_xlarge_22k_cascade_mask_rcnn_coco": 407,
    "papers/replknet31b_1k_fcos_coco": 87,
    "papers/replknet31l_22k_cascade_mask_rcnn_coco": 229,
    "papers/replknetxl_meg73m_cascade_mask_rcnn_coco": 392,
    "upernet_replknet31b_ade20k": 112,
    "papers/replknet31l_22k_upernet_ade20k": 207,
    "papers/replknetxl_meg73m_upernet_ade20k": 374,
}


def configured(name, **flags):
    cfg = read_config(name)
    configure_training(cfg, Flags(name, **flags))
    return cfg


def outline(cfg):
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")), torch.device("meta"):
        return MODELS.build(cfg.model)


@pytest.mark.parametrize("name", shipped_configs())
def test_every_config_builds_with_its_published_size(name):
    model = outline(configured(name))
    if "replknet" in name and "upernet" in name:  # those tables count the model as it is deployed
        model.backbone.merge_kernels()
        del model.auxiliary_head
    millions = sum(parameter.numel() for parameter in model.parameters()) / 1e6
    assert abs(millions - PUBLISHED[name]) < 0.7 if name in PUBLISHED else millions > 10


def test_published_sizes_name_real_configs():
    assert PUBLISHED.keys() <= shipped_configs().keys()


@pytest.mark.parametrize("backbone", shipped_backbones())
def test_heads_follow_any_shipped_backbone(backbone):
    model = outline(configured("upernet_convnext_tiny_ade20k", backbone=backbone))
    assert tuple(model.decode_head.in_channels) == model.backbone.widths
    assert model.data_preprocessor.spec.mean[0] == (127.5 if backbone == "replknetxl" else 123.675)


def test_a_swapped_backbone_brings_its_settings_and_leaves_none_behind():
    swapped, shipped = configured("mask_rcnn_convnext_tiny_coco", backbone="cvt13"), configured("mask_rcnn_cvt13_coco")
    assert (swapped.model, swapped.optim_wrapper, swapped.backbone) == (shipped.model, shipped.optim_wrapper, "cvt13")
    assert swapped.work_dir != configured("mask_rcnn_convnext_tiny_coco").work_dir


def test_rates_and_weight_decay_follow_the_published_table():
    cfg = configured("upernet_convnext_tiny_ade20k")
    model, paramwise = outline(cfg), cfg.optim_wrapper.pop("paramwise_cfg")
    scales = dict(ParameterGroups(cfg.optim_wrapper, paramwise).scales(model))
    expected = {
        "backbone.downsample_layers.2.1.weight": (0.9**7, 1),
        "backbone.stages.0.0.gamma": (0.9**6, 0),
        "backbone.stages.3.0.pwconv1.weight": (0.9**3, 1),
        "backbone.stages.3.0.pwconv1.bias": (0.9**3, 0),
        "backbone.norm3.weight": (1, 0),
        "decode_head.conv_seg.weight": (1, 1),
    }
    assert {name: scales[model.get_parameter(name)] for name in expected} == expected


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        (dict(decay="linear", warmup=0.25, warmup_factor=0.2), [0.2, 0.6, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        (dict(decay="steps", milestones=(0.5, 0.75)), [1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01]),
        (dict(decay="steps", warmup=0.5, warmup_factor=0.5, constant_warmup=True), [0.5, 0.5, 1, 1]),
        (dict(decay="cosine"), [1, 0.75, 0.25]),
        (dict(decay="linear", warmup=0.01), [1]),
    ],
)
def test_schedules(options, rates):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    schedule, seen = Schedule(optimizer, end=len(rates), **options), []
    for _ in rates:
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step(), schedule.step()
    assert seen == pytest.approx(rates)


@pytest.mark.parametrize(
    "key",
    [
        "model.backbone.out_norm",
        "model.decode_head.ignore_index",
        "model.data_preprocessor.pad_val",
        "train_dataloader.num_workers",
        "val_dataloader.dataset.indices",
        "train_dataloader.dataset.pipeline.4.hue_delta",
        "optim_wrapper.optimizer.eps",
        "optim_wrapper.clip_grad.max_norm",
        "default_hooks.checkpoint.save_best",
        "default_hooks.logger.ignore_last",
        "train_cfg.val_begin",
        "log_level",
    ],
)
def test_cfg_options_take_keys_that_the_config_leaves_unsaid(key):
    node = configured("upernet_replknet31b_ade20k", cfg_options={key: 7})
    for name in key.split("."):
        node = node[int(name) if name.isdigit() else name]
    assert node == 7


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("optim_wrapper.optimiser.lr", "Did you mean optimizer"),
        ("model.backbone.drop_path", "Did you mean drop_path_rate"),
        ("train_cfg.max_iter", "Did you mean max_iters"),
        ("train_dataloader.workers", "Did you mean num_workers"),
        ("default_hooks.checkpoint.intervall", "Did you mean interval"),
        ("default_hooks.checkpoints.interval", "Did you mean checkpoint"),
        ("model.test_cfg.mod", "Did you mean mode"),
        ("data_root", "has no data_root"),
        ("test_pipeline.1.scale", "would change nothing"),
    ],
)
def test_cfg_options_refuse_keys_that_nothing_reads(key, message):
    with pytest.raises(UserError, match=message):
        configured("upernet_replknet31b_ade20k", cfg_options={key: 7})
