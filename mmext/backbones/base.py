"""What a backbone declares once, for heads, optimisers and records to read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import timm
from mmengine.logging import print_log
from mmengine.model import BaseModule
from torch import nn

from mmext.backbones.recompute import set_recomputed
from mmext.checkpoints import Checkpoint, StateDict, load_backbone, read_checkpoint
from mmext.checkpoints.layouts import recognise, unwrap
from mmext.errors import UserError

Variant = TypeVar("Variant")


@dataclass(frozen=True)
class InputSpec:
    """How RGB values of 0 to 255 become a backbone's input. `high_pass` holds the filter's arguments."""

    mean: Sequence[float] = (123.675, 116.28, 103.53)
    std: Sequence[float] = (58.395, 57.12, 57.375)
    high_pass: dict[str, Any] | None = None

    @classmethod
    def from_timm(cls, settings: Mapping[str, Any]) -> "InputSpec":
        mean, std = (tuple(round(255 * value, 6) for value in settings[name]) for name in ("mean", "std"))
        return cls(mean, std)


@dataclass(frozen=True)
class Depths:
    """Depth by module name. A parameter's rate is scaled by `decay ** (top - depth)`; others lie at `top`."""

    modules: dict[str, int]
    top: int

    def of(self, parameter: str) -> int:
        while parameter and parameter not in self.modules:
            parameter = parameter.rpartition(".")[0]
        return self.modules.get(parameter, self.top)


class Backbone(BaseModule):
    """Maps normalised images to one feature map for each of `widths` and `strides`.

    A subclass sets `widths` and defines `forward`; the rest has defaults.
    """

    widths: Sequence[int]
    strides: Sequence[int] = (4, 8, 16, 32)
    input_spec = InputSpec()
    output_norms: Sequence[str] = ()  # modules that a classifier's weights do not have
    pretrained: dict[str, Any] | None = None  # where `init_weights` took the weights from

    def stage_names(self) -> list[list[str]]:
        """Name the modules of each stage, from the input on."""
        return [[name] for name, _ in self.named_children() if name not in self.output_norms]

    def block_names(self) -> list[str]:
        """Name the modules that activation checkpointing recomputes one at a time, from the input on."""
        return [name for stage in self.stage_names() for name in stage]

    def stage_depths(self) -> Depths:
        stages = self.stage_names()
        return Depths({name: depth for depth, stage in enumerate(stages) for name in stage}, len(stages))

    def layer_depths(self) -> Depths:
        """Each block is one deeper than the last. What precedes a block in its stage shares its depth."""
        stages, blocks = self.stage_depths(), self.block_names()
        inside = Depths({name: depth for depth, name in enumerate(blocks)}, len(blocks))
        depths = dict(inside.modules)
        for name, _ in self.named_parameters():
            if inside.of(name) == inside.top:
                later = (depth for depth, block in enumerate(blocks) if stages.of(block) >= stages.of(name))
                depths[name] = next(later, inside.top)
        return Depths(depths, inside.top)

    def set_activation_checkpointing(self, enabled: bool) -> None:
        for name in self.block_names():
            set_recomputed(self.get_submodule(name), enabled)

    def for_inference(self) -> nn.Module:
        """Return the fastest module that computes what this one does in eval mode, leaving this one as is."""
        return self

    def own_keys(self, state: StateDict) -> StateDict:
        """Pick this backbone's tensors out of a file's, under its own keys."""
        own = self.state_dict().keys()
        if (known := recognise(state)) and own & known[1].keys():
            return known[1]
        inside = {key.partition("backbone.")[2]: tensor for key, tensor in state.items()}
        candidates = [*unwrap(state).values(), state, inside]
        return max(candidates, key=lambda candidate: len(own & candidate.keys()))

    def init_weights(self) -> None:
        """Load `init_cfg=dict(type="Pretrained", checkpoint=...)` strictly. Without it, start from scratch."""
        if self._is_init:  # type: ignore[has-type]
            return
        if not (isinstance(self.init_cfg, dict) and self.init_cfg.get("type") == "Pretrained"):
            super().init_weights()
            return
        if not self.init_cfg.get("checkpoint"):
            hint = self.init_cfg.get("hint", "")
            raise UserError(
                f"This {type(self).__name__} has no default weights. {hint}\n"
                "Pass weights as --pretrained SOURCE, or train from scratch with --pretrained none."
            )
        self.load_pretrained(read_checkpoint(self.init_cfg["checkpoint"]))
        self._is_init = True

    def load_pretrained(self, checkpoint: Checkpoint) -> None:
        count = load_backbone(self, self.own_keys(checkpoint.state), checkpoint, self.output_norms)
        if "input" in checkpoint.facts:
            self.input_spec = InputSpec(**checkpoint.facts["input"])
        elif settings := _timm_settings(checkpoint.source):
            self.input_spec = InputSpec.from_timm(settings)
        self.pretrained = {"source": checkpoint.source, "sha256": checkpoint.sha256, "tensors_loaded": count}
        print_log(f"Loaded {count} backbone tensors from {checkpoint.source}", "current")


def _timm_settings(source: str) -> dict[str, Any] | None:
    """timm knows how each of its own weights was normalised; CLIP's, for one, are not as ImageNet's."""
    name = source.removeprefix("timm/")
    known = name != source and name in timm.list_pretrained()
    return timm.get_pretrained_cfg(name).to_dict() if known else None  # type: ignore[union-attr]


def variant(table: Mapping[str, Variant], arch: Any, family: str) -> Variant:
    # --cfg-options reads `arch=13` as a number.
    if str(arch) not in table:
        raise UserError(f"{family} has no arch={arch!r}. Choose one of {', '.join(table)}.")
    return table[str(arch)]
