"""Any timm model that has a feature pyramid."""

import inspect
import sys
from contextlib import suppress
from os.path import commonpath
from typing import Any

import timm
import torch
from timm.models import group_parameters
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from mmext.backbones.base import Backbone, Depths, InputSpec
from mmext.backbones.layers import ChannelNorm, channels_last
from mmext.checkpoints import StateDict
from mmext.checkpoints.layouts import unwrap
from mmext.errors import UserError
from mmext.registry import MODELS

# Swin then takes any image size, and shifts its windows in every stage as its dense models do.
_ANY_SIZE = {"strict_img_size": False, "always_partition": True}
# For the few models that declare no groups of their own.
_NUMBERED_STAGES = {"stem": r"^\w*(?:stem|embed)", "blocks": r"^\w+\.(\d+)"}


def _flat(key: str) -> str:
    """timm's feature extractors rename `stages.0` to `stages_0`; this makes both spellings alike."""
    return key.replace(".", "_")


def _common_owner(parameters: list[str]) -> str:
    return commonpath([name.rpartition(".")[0].replace(".", "/") for name in parameters]).replace("/", ".")


def _padded(images: Tensor, multiple: int) -> Tensor:
    return F.pad(images, (0, -images.shape[3] % multiple, 0, -images.shape[2] % multiple))


@MODELS.register_module()
class TimmModel(Backbone):
    """The maps of strides 4 to 32 from a timm model.

    Args:
        model_name: As for `timm.create_model`. A tag, as in `resnet50.a1_in1k`, selects the normalisation.
        out_norm: Put a LayerNorm on each emitted map. Default: on unless the model has batch norms.
        with_cp: Use activation checkpointing even where memory would allow doing without.
        model_args: More arguments for the model, such as `drop_path_rate`.
    """

    TAKES_ANY_ARGUMENT = True  # timm judges them

    def __init__(
        self,
        model_name: str,
        out_norm: bool | None = None,
        with_cp: bool = False,
        init_cfg: dict[str, Any] | None = None,
        **model_args: Any,
    ) -> None:
        super().__init__(init_cfg)
        if not timm.is_model(model_name):
            raise UserError(f"timm has no model called {model_name}. `timm.list_models()` names them all.")
        self.model_name, self.model_args = model_name, model_args
        try:
            self.model = self._feature_extractor()
            self.multiple = self._size_multiple()
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            raise UserError(
                f"timm's {model_name} cannot give maps of strides 4, 8, 16 and 32 for any image size "
                f"({error}). Choose a model with a feature pyramid."
            ) from error
        self.input_spec = InputSpec.from_timm(self.model.pretrained_cfg)
        self.widths = tuple(self.model.feature_info.channels())
        if out_norm is None:
            out_norm = not any(isinstance(module, _BatchNorm) for module in self.modules())
        self.output_norms = ["norms"]
        self.norms = nn.ModuleList(ChannelNorm(width) if out_norm else nn.Identity() for width in self.widths)
        self.set_activation_checkpointing(with_cp)

    def _outline(self, **options: Any) -> Any:
        """Build the model without its weights, to ask it questions."""
        with torch.device("meta"):
            return timm.create_model(self.model_name, pretrained=False, **self.model_args, **options)

    def _feature_extractor(self) -> Any:
        accepted = inspect.signature(type(self._outline())).parameters
        self.model_args = {k: v for k, v in _ANY_SIZE.items() if k in accepted} | self.model_args
        reductions = [level["reduction"] for level in self._outline(features_only=True).feature_info.info]
        if not set(self.strides) <= set(reductions):
            raise ValueError(f"its strides are {sorted(set(reductions))}")
        last_at = {reduction: index for index, reduction in enumerate(reductions)}
        indices = tuple(last_at[stride] for stride in self.strides)
        return timm.create_model(
            self.model_name, pretrained=False, features_only=True, out_indices=indices, **self.model_args
        )

    @torch.no_grad()
    def _size_multiple(self) -> int:
        """Find what the model needs its input's sides to be multiples of."""
        self.model.eval()
        try:
            for multiple in (1, 32, self.model.pretrained_cfg["input_size"][-1]):
                with suppress(RuntimeError, AssertionError):
                    for size in ((67, 97), (90, 134)):
                        self.model(_padded(torch.zeros(1, 3, *size), multiple))
                    return multiple
        finally:
            self.model.train()
        raise ValueError("it takes one size only")

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = self.model(channels_last(_padded(images, self.multiple)))
        if getattr(self.model, "output_fmt", None) == "NHWC":
            maps = [x.permute(0, 3, 1, 2) for x in maps]
        h, w = images.shape[2:]
        return tuple(
            norm(x[..., : -(-h // stride), : -(-w // stride)])
            for norm, x, stride in zip(self.norms, maps, self.strides, strict=True)
        )

    def _own_names(self) -> dict[str, str]:
        """Map the flattened names in timm's classifier to the names here."""
        inner = "model." if hasattr(self.model, "model") else ""  # some extractors wrap the whole model
        return {_flat(key.removeprefix(inner)): f"model.{key}" for key in self.model.state_dict()}

    def _groups(self, coarse: bool) -> list[list[str]]:
        """Return the parameters' names in the groups that the model declares, from the input on."""
        classifier, names = self._outline(), self._own_names()
        matcher = getattr(classifier, "group_matcher", lambda coarse: _NUMBERED_STAGES)
        groups = group_parameters(classifier, matcher(coarse=coarse))
        kept = ([names[_flat(key)] for key in groups[depth] if _flat(key) in names] for depth in sorted(groups))
        return [group for group in kept if group]

    def stage_names(self) -> list[list[str]]:
        return self._groups(coarse=True)

    def block_names(self) -> list[str]:
        names = list(dict.fromkeys(map(_common_owner, self._groups(coarse=False))))
        innermost = (name for name in names if not any(other.startswith(f"{name}.") for other in names))
        return [name for name in innermost if name and not isinstance(self.get_submodule(name), nn.ModuleList)]

    def layer_depths(self) -> Depths:
        groups = self._groups(coarse=False)
        return Depths({name: depth for depth, group in enumerate(groups) for name in group}, len(groups))

    def own_keys(self, state: StateDict) -> StateDict:
        ours = super().own_keys(state)
        names = self._own_names()
        if set(names.values()) <= ours.keys():
            return ours
        classifier = self._outline()
        state = max(unwrap(state).values(), key=len)
        if convert := getattr(sys.modules[type(classifier).__module__], "checkpoint_filter_fn", None):
            try:
                state = convert(state, classifier)
            except (KeyError, AttributeError, RuntimeError, AssertionError):
                return state  # another family's file: the strict load says so
        # What the classifier has and the extractor lacks is its head. The rest must fit.
        head = {_flat(key) for key in classifier.state_dict()} - names.keys()
        head_roots = {key.partition(".")[0] for key in classifier.state_dict() if _flat(key) in head}
        return {
            names.get(_flat(key), f"model.{key}"): tensor
            for key, tensor in state.items()
            if _flat(key) in names or not (_flat(key) in head or key.partition(".")[0] in head_roots)
        }
