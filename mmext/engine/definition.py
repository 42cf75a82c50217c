"""The model as defined: each fast module turned back into the stock class that it replaces."""

from mmengine.model import BaseDataPreprocessor, BaseModule
from torch import nn

from mmext.backbones.layers import ChannelNorm

# Our subclasses of these compute something of their own.
_CONTAINERS = (nn.Module, nn.Sequential, nn.ModuleList, nn.ModuleDict, BaseModule)


def strip_fast_paths(model: nn.Module) -> None:
    """Make `model` compute the same function from the same weights with stock operators alone."""
    for module in model.modules():
        defining = next(kind for kind in type(module).__mro__ if _is_definition(kind))
        if defining not in _CONTAINERS and not isinstance(module, BaseDataPreprocessor):
            module.__class__ = defining


def _is_definition(kind: type) -> bool:
    # ChannelNorm has LayerNorm's parameters, but applies them along another axis.
    return kind is ChannelNorm or (issubclass(kind, nn.Module) and not kind.__module__.startswith("mmext."))
