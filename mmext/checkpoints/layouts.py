"""The key names under which libraries store each family, and their translation to the authors'."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mmext.checkpoints.reading import StateDict

# What wraps a backbone: data parallelism, torch.compile, dense models, MoCo's query encoder and others.
_PREFIXES = re.compile(
    r"(?:(?:module|_orig_mod|model|backbone|body|encoder_q|base_encoder|visual|trunk|cvt|convnext)\.)*"
)
Rename = tuple[str, str | Callable[[re.Match[str]], str]]


@dataclass(frozen=True)
class Layout:
    family: str
    origin: str
    marker: str  # a key that tells this layout from those after it
    renames: Sequence[Rename] = ()
    drop: Callable[[StateDict], str | None] = lambda _: None  # gives a prefix of keys to discard

    def translate(self, state: StateDict) -> StateDict:
        dropped = self.drop(state)
        return {self._rename(k): v for k, v in state.items() if not (dropped and k.startswith(dropped))}

    def _rename(self, key: str) -> str:
        for pattern, replacement in self.renames:
            key = re.sub(pattern, replacement, key)
        return key


def _classifier_norm(last: str, first: str) -> Callable[[StateDict], str | None]:
    """mmpretrain stores a classifier's norm under the last output norm's name; dense models have all four."""
    return lambda state: None if f"{first}weight" in state else last


_CONVNEXT_NORM = _classifier_norm("norm3.", "norm0.")
_CVT_ATTENTION = r"attention\.attention\."

LAYOUTS = (
    Layout(
        "RepLKNet",
        "the authors' or mmpretrain's",
        "stages.0.blocks.0.prelkb_bn.weight",
        drop=_classifier_norm("stages.3.norm.", "stages.0.norm."),
    ),
    Layout("CvT", "the authors'", "stage0.patch_embed.proj.weight"),
    Layout(
        "CvT",
        "transformers'",
        "encoder.stages.0.embedding.convolution_embeddings.projection.weight",
        (
            (r"^encoder\.stages\.", "stage"),
            (r"embedding\.convolution_embeddings\.projection", "patch_embed.proj"),
            (r"embedding\.convolution_embeddings\.normalization", "patch_embed.norm"),
            (r"\.layers\.", ".blocks."),
            ("layernorm_before", "norm1"),
            ("layernorm_after", "norm2"),
            (_CVT_ATTENTION + r"convolution_projection_(.)\w+\.convolution_projection", r"attn.conv_proj_\1"),
            (r"\.convolution\.", ".conv."),
            (r"\.normalization\.", ".bn."),
            (_CVT_ATTENTION + r"projection_(.)\w+", r"attn.proj_\1"),
            (r"attention\.output\.dense", "attn.proj"),
            (r"intermediate\.dense", "mlp.fc1"),
            (r"output\.dense", "mlp.fc2"),
        ),
    ),
    Layout("ConvNeXt", "the authors'", "stages.0.0.dwconv.weight"),
    Layout(
        "ConvNeXt",
        "mmpretrain's",
        "stages.0.0.depthwise_conv.weight",
        (("depthwise_conv", "dwconv"), ("pointwise_conv", "pwconv")),
        _CONVNEXT_NORM,
    ),
    *(
        Layout(
            "ConvNeXt",
            "timm's",
            f"stages{separator}0.blocks.0.conv_dw.weight",  # feature extractors flatten the names
            (
                (r"^stem[._]", "downsample_layers.0."),
                (r"^stages[._](\d)\.downsample", r"downsample_layers.\1"),
                (r"^stages[._](\d)\.blocks", r"stages.\1"),
                ("conv_dw", "dwconv"),
                (r"mlp\.fc", "pwconv"),
            ),
        )
        for separator in "._"
    ),
    Layout(
        "ConvNeXt",
        "transformers'",
        "embeddings.patch_embeddings.weight",
        (
            (r"^embeddings\.patch_embeddings", "downsample_layers.0.0"),
            (r"^embeddings\.layernorm", "downsample_layers.0.1"),
            (r"^encoder\.stages\.(\d)\.downsampling_layer", r"downsample_layers.\1"),
            (r"^encoder\.stages\.(\d)\.layers", r"stages.\1"),
            (r"\.layernorm", ".norm"),
            ("layer_scale_parameter", "gamma"),
            (r"^hidden_states_norms\.stage(\d)", lambda match: f"norm{int(match[1]) - 1}"),
        ),
    ),
    Layout(
        "ConvNeXt",
        "torchvision's",
        "features.1.0.layer_scale",
        (
            (r"^features\.([0246])", lambda match: f"downsample_layers.{int(match[1]) // 2}"),
            (r"^features\.([1357])", lambda match: f"stages.{int(match[1]) // 2}"),
            (r"block\.0", "dwconv"),
            (r"block\.2", "norm"),
            (r"block\.3", "pwconv1"),
            (r"block\.5", "pwconv2"),
            ("layer_scale", "gamma"),
        ),
    ),
    Layout("ResNet", "torchvision's", "layer1.0.conv1.weight"),
)


def unwrap(state: StateDict) -> dict[str, StateDict]:
    """Group the tensors by wrapper prefix, which is removed from their keys."""
    groups: dict[str, StateDict] = {}
    for key, tensor in state.items():
        prefix = _PREFIXES.match(key)[0]  # type: ignore[index]
        groups.setdefault(prefix, {})[key.removeprefix(prefix)] = tensor
    return groups


def recognise(state: StateDict) -> tuple[Layout, StateDict] | None:
    """Find a known backbone in `state`; return its layout and its tensors under the authors' keys."""
    for group in unwrap(state).values():
        for layout in LAYOUTS:
            if layout.marker in group:
                return layout, layout.translate(group)
    return None


def describe(state: StateDict) -> str:
    """Say what a file seems to be, for a message."""
    size = f"{sum(tensor.numel() for tensor in state.values()) / 1e6:.1f} M values"
    found = recognise(state)
    if found is None:
        return f"an unknown model of {size}, whose first key is {next(iter(state))}"
    layout, tensors = found
    family = "ConvNeXt V2" if any(".grn." in key for key in tensors) else layout.family
    merged = " with merged kernels" if any("lkb_reparam" in key for key in tensors) else ""
    return f"a {family}{merged} in {layout.origin} layout, with {size}"
