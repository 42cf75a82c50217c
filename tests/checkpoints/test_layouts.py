"""Files that other libraries wrote give those libraries' feature maps."""

import argparse
from pathlib import Path

import pytest
import timm
import torch
import torchvision
import transformers
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import save_file

from mmext.backbones import MSCN, ConvNeXt, CvT, RepLKNet, TimmModel
from mmext.checkpoints import read_checkpoint
from mmext.errors import UserError
from tests.helpers import narrow_backbone, relative_error

WIDTHS, DEPTHS = (8, 16, 24, 32), (1, 1, 2, 1)
MMPRETRAIN_FILES, MMPRETRAIN_WIDTHS = Path(__file__).parent, (4, 4, 8, 8)
IMAGES = torch.randn(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def scrambled(network):
    """Move every tensor off its initial value, so that none can be skipped unnoticed."""
    for tensor in network.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.1 * torch.rand_like(tensor) - 0.04
    return network.eval()


def loaded(family, path, **arguments):
    network = family(init_cfg=dict(type="Pretrained", checkpoint=str(path)), **arguments)
    network.init_weights()
    return network.eval()


def convnext(path, depths=DEPTHS, out_norm=False):
    return loaded(ConvNeXt, path, widths=WIDTHS, depths=depths, out_norm=out_norm)


def assert_same_maps(ours, theirs):
    assert max(relative_error(a, b) for a, b in zip(ours, theirs, strict=True)) < 1e-4


@pytest.mark.parametrize("options", [{}, {"conv_mlp": True}, {"features_only": True}])
def test_timm_convnext(options):
    theirs = scrambled(timm.create_model("convnext_tiny", dims=WIDTHS, depths=DEPTHS, **options))
    save_file(theirs.state_dict(), "model.safetensors")
    maps = (
        theirs(IMAGES) if "features_only" in options else theirs.forward_intermediates(IMAGES, intermediates_only=True)
    )
    assert_same_maps(convnext("model.safetensors")(IMAGES), maps)


def test_torchvision_convnext():
    from torchvision.models.convnext import CNBlockConfig

    stages = [CNBlockConfig(*stage) for stage in zip(WIDTHS, (*WIDTHS[1:], None), DEPTHS, strict=True)]
    theirs = scrambled(torchvision.models.ConvNeXt(stages))
    torch.save(theirs.state_dict(), "w.pth")
    assert_same_maps(convnext("w.pth")(IMAGES), [theirs.features[: 2 * i + 2](IMAGES) for i in range(4)])


def test_transformers_convnext_classifier_and_upernet():
    stages = [f"stage{i}" for i in (1, 2, 3, 4)]
    config = transformers.ConvNextConfig(hidden_sizes=list(WIDTHS), depths=list(DEPTHS), out_features=stages)
    classifier = scrambled(transformers.ConvNextForImageClassification(config))
    classifier.save_pretrained("classifier")
    assert_same_maps(convnext("classifier")(IMAGES), classifier(IMAGES, output_hidden_states=True).hidden_states[1:])

    dense = transformers.UperNetConfig(backbone_config=config, hidden_size=8, use_auxiliary_head=False)
    upernet = scrambled(transformers.UperNetForSemanticSegmentation(dense))
    upernet.save_pretrained("upernet")
    assert_same_maps(convnext("upernet", out_norm=True)(IMAGES), upernet.backbone(IMAGES).feature_maps)


def test_transformers_cvt():
    config = transformers.CvtConfig(embed_dim=[8, 16, 128], depth=[1, 2, 3], num_heads=[1, 1, 2])
    theirs = scrambled(transformers.CvtForImageClassification(config))
    theirs.save_pretrained("cvt")
    for module in theirs.modules():
        if isinstance(module, torch.nn.GELU):  # transformers runs the authors' weights with the wrong one
            module.forward = timm.layers.activations.quick_gelu
    ours = loaded(CvT, "cvt", widths=(8, 16, 128), depths=(1, 2, 3), out_norm=False)
    assert_same_maps(ours(IMAGES)[:3], theirs(IMAGES, output_hidden_states=True).hidden_states)


@pytest.mark.parametrize(("family", "options"), [(RepLKNet, dict(arch="7")), (ConvNeXt, {})])
def test_mmpretrains_classifiers(family, options):
    path = MMPRETRAIN_FILES / f"mmpretrain_{family.__name__}.pth"
    ours = loaded(family, path, widths=MMPRETRAIN_WIDTHS, depths=DEPTHS, out_norm=False, **options)
    assert_same_maps(ours(IMAGES), torch.load(path)["maps"])


@pytest.mark.parametrize(
    ("name", "family", "options"),
    [("convnext_tiny.fb_in1k", ConvNeXt, dict(out_norm=False)), ("resnet50.a1_in1k", MSCN, {})],
)
def test_real_timm_weights_give_timms_maps(name, family, options):
    path = try_to_load_from_cache(f"timm/{name}", "model.safetensors")
    if not isinstance(path, str):
        pytest.skip(f"timm/{name} is not in the Hugging Face cache")
    theirs = timm.create_model(name, checkpoint_path=path).eval()
    expected = theirs.forward_intermediates(IMAGES, intermediates_only=True)[-4:]
    assert_same_maps(loaded(family, f"timm/{name}", **options)(IMAGES), expected)


def test_mocos_training_checkpoint_gives_its_query_encoder():
    query, key = (scrambled(timm.create_model("resnet50", layers=DEPTHS)) for _ in range(2))
    state = {f"module.encoder_{n}.{k}": v for n, net in (("k", key), ("q", query)) for k, v in net.state_dict().items()}
    content = {"state_dict": state, "args": argparse.Namespace(lr=0.03), "epoch": 200}
    torch.save(content, "moco.pth.tar", _use_new_zipfile_serialization=False)
    expected = query.forward_intermediates(IMAGES, intermediates_only=True)[1:]
    assert_same_maps(loaded(MSCN, "moco.pth.tar", depths=DEPTHS)(IMAGES), expected)


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto", "mobilenetv3_small_050"])
def test_a_timm_classifier_loads_into_its_feature_extractor(name):
    theirs = scrambled(timm.create_model(name, num_classes=7))
    torch.save(theirs.state_dict(), "w.pth")
    expected = theirs.forward_intermediates(IMAGES, intermediates_only=True)[-4:]
    assert_same_maps(loaded(TimmModel, "w.pth", model_name=name, out_norm=False)(IMAGES), expected)


@pytest.mark.parametrize(
    ("kind", "last_norm", "renames"),
    [
        ("mmext.RepLKNet", "stages.3.norm.", {}),
        ("mmext.ConvNeXt", "norm3.", {"dwconv": "depthwise_conv", "pwconv": "pointwise_conv"}),
    ],
)
def test_mmpretrains_classifier_norm_is_not_taken_for_an_output_norm(kind, last_norm, renames):
    source = scrambled(narrow_backbone(kind, out_norm=True))
    norms, everything = tuple(source.output_norms), source.state_dict()
    for dense in (True, False):
        state = {f"backbone.{k}": v for k, v in everything.items() if dense or not k.startswith(norms[:3])}
        for old, new in renames.items():
            state = {key.replace(old, new): tensor for key, tensor in state.items()}
        torch.save({"state_dict": state | {"head.fc.weight": torch.ones(5, 16)}}, "w.pth")
        ours = narrow_backbone(kind, out_norm=True, init_cfg=dict(type="Pretrained", checkpoint="w.pth"))
        ours.init_weights()
        differing = {k for k, v in ours.state_dict().items() if not torch.equal(v, everything[k])}
        assert all(key.startswith(norms) for key in differing)
        assert (f"{last_norm}weight" in differing) != dense


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("convnext_tiny", dict(dims=WIDTHS, depths=(1, 1, 3, 1)), "ConvNeXt in timm's layout.*left over: stages.2.2"),
        ("convnext_tiny", dict(dims=WIDTHS, depths=(1, 1, 1, 1)), "missing: stages.2.1"),
        ("convnext_tiny", dict(dims=(8, 16, 24, 40), depths=DEPTHS), r"misshapen: .* is \[40, 24, 2, 2\]"),
        ("convnextv2_tiny", dict(dims=WIDTHS, depths=DEPTHS), "ConvNeXt V2"),
        ("resnet18", {}, "seems to be a ResNet"),
    ],
)
def test_weights_that_do_not_fit_are_refused_and_described(name, options, message):
    torch.save(timm.create_model(name, **options).state_dict(), "w.pth")
    with pytest.raises(UserError, match=f"(?s)w.pth does not fit.*{message}"):
        convnext("w.pth")


def test_a_deeper_timm_model_is_refused():
    torch.save(timm.create_model("resnet34").state_dict(), "w.pth")
    with pytest.raises(UserError, match="left over"):
        loaded(TimmModel, "w.pth", model_name="resnet18")


def test_timms_clip_weights_bring_their_normalisation():
    torch.save(timm.create_model("convnext_tiny", dims=WIDTHS, depths=DEPTHS).state_dict(), "w.pth")
    checkpoint, network = read_checkpoint("w.pth"), convnext("w.pth")
    checkpoint.source = "timm/convnext_base.clip_laion2b"
    network.load_pretrained(checkpoint)
    assert network.input_spec.std == pytest.approx([255 * value for value in timm.data.OPENAI_CLIP_STD])
