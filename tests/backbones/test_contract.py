"""What holds for every backbone."""

import copy

import pytest
import timm
import torch

from mmext.backbones import TimmModel
from mmext.backbones.recompute import gelu_then, set_recomputed
from mmext.engine.footprint import measured
from mmext.errors import UserError
from tests.helpers import NARROW, narrow_backbone, relative_error

KINDS = [*NARROW, "resnet18", "swin_tiny_patch4_window7_224"]


def build(kind):
    if kind.startswith("swin"):
        return TimmModel(kind, embed_dim=12, depths=(1, 2, 1, 1), num_heads=(1, 1, 1, 1), drop_path_rate=0.5)
    if kind in NARROW:
        return narrow_backbone(kind, **({} if "MSCN" in kind else {"drop_path_rate": 0.5}))
    return TimmModel(kind)


@pytest.mark.parametrize("kind", KINDS)
def test_maps_have_the_declared_widths_and_strides(kind):
    network = build(kind)
    for x, width, stride in zip(network(torch.randn(2, 3, 97, 131)), network.widths, network.strides, strict=True):
        assert x.shape[1] == width
        assert abs(x.shape[2] - 97 / stride) < 1 and abs(x.shape[3] - 131 / stride) < 1


@pytest.mark.parametrize("kind", KINDS)
def test_activation_checkpointing_changes_no_gradient_and_updates_norms_once(kind):
    plain = build(kind)
    recomputed = copy.deepcopy(plain)
    recomputed.set_activation_checkpointing(True)
    images, saved = torch.randn(2, 3, 64, 64), []
    for network in (plain, recomputed):
        torch.manual_seed(1)
        sum(x.sin().sum() for x in network(images)).backward()
        with measured(network) as footprint:
            network(images)
        saved.append(footprint.saved)
    assert saved[1] < 0.7 * saved[0]
    torch.testing.assert_close(recomputed.state_dict(), plain.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(*([p.grad for p in n.parameters()] for n in (recomputed, plain)), rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scheme", ["layer_depths", "stage_depths"])
def test_depths_start_at_the_stem_and_leave_only_output_norms_at_the_top(kind, scheme):
    network = build(kind)
    depths, names = getattr(network, scheme)(), [name for name, _ in network.named_parameters()]
    assert depths.of(names[0]) == 0
    assert len(set(map(depths.of, names))) >= 4
    assert [n for n in names if depths.of(n) == depths.top] == [
        n for n in names if n.startswith(tuple(network.output_norms))
    ]


def test_merged_replknet_weights_load_into_a_merged_network():
    network, images = narrow_backbone("mmext.RepLKNet"), torch.randn(2, 3, 64, 64)
    network(images)  # moves the statistics off their defaults
    expected = network.eval()(images)[-1]
    torch.save(network.merge_kernels().state_dict(), "merged.pth")
    init_cfg = dict(type="Pretrained", checkpoint="merged.pth")
    merged = narrow_backbone("mmext.RepLKNet", merged=True, init_cfg=init_cfg)
    merged.init_weights()
    assert relative_error(merged.eval()(images)[-1], expected) < 1e-5
    with pytest.raises(UserError, match="with merged kernels"):
        narrow_backbone("mmext.RepLKNet", init_cfg=init_cfg).init_weights()


def test_cvt_memory_is_linear_in_area():
    network, saved = narrow_backbone("mmext.CvT"), []
    for side in (128, 512):
        with measured(network) as footprint:
            network(torch.randn(1, 3, side, side))
        saved.append(footprint.saved)
    assert saved[1] < 16.1 * saved[0]


def test_convnext_takes_a_kernel_size_for_each_stage():
    network = narrow_backbone("mmext.ConvNeXt", kernel_sizes=(31, 29, 27, 13))
    assert [stage[0].dwconv.weight.shape[-1] for stage in network.stages] == [31, 29, 27, 13]


def test_a_timm_model_declares_its_own_normalisation():
    spec = TimmModel("tf_efficientnetv2_s.in21k").input_spec
    assert spec.mean == spec.std == (127.5,) * 3


def test_a_timm_model_without_a_pyramid_is_refused():
    assert timm.is_model("vit_tiny_patch16_224")
    with pytest.raises(UserError, match="feature pyramid"):
        TimmModel("vit_tiny_patch16_224")


def test_gelu_then_keeps_one_map_and_convolves_once():
    conv, x, kept = torch.nn.Conv2d(8, 2, 1), torch.randn(2, 8, 5, 5, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape) or t, lambda t: t):
        y = gelu_then(conv, x)
    assert kept.count(x.shape) == 1
    with torch.profiler.profile() as profiler:
        ours = torch.autograd.grad(y.square().sum(), [x, conv.weight])
    assert "aten::_convolution" not in {event.name for event in profiler.events()}
    plain = conv(torch.nn.functional.gelu(x))
    torch.testing.assert_close(ours, torch.autograd.grad(plain.square().sum(), [x, conv.weight]))


class GraphBreakingNorm(torch.nn.BatchNorm2d):
    """As SyncBatchNorm is."""

    def forward(self, x):
        torch._dynamo.graph_break()
        return super().forward(x)


@pytest.mark.parametrize("kind", [torch.nn.BatchNorm2d, GraphBreakingNorm])
def test_a_compiled_and_recomputed_block_updates_its_norm_once(kind):
    norm = kind(2)
    block = torch.nn.Sequential(norm, torch.nn.Tanh())
    set_recomputed(block, True)
    torch.compile(torch.nn.Sequential(block), backend="aot_eager")(torch.ones(2, 2, 3, 3)).sum().backward()
    assert norm.running_mean.tolist() == pytest.approx([0.1, 0.1]) and norm.num_batches_tracked == 1
