"""The hooks that the shipped configs install. They work under mmengine's own Runner too."""

from mmext.engine.hooks.batch import GlobalBatchHook
from mmext.engine.hooks.checkpoint import CheckpointHook
from mmext.engine.hooks.compile import CompileHook
from mmext.engine.hooks.facts import FactsHook
from mmext.engine.hooks.finite import FiniteHook
from mmext.engine.hooks.memory import MemoryHook
from mmext.engine.hooks.overlays import OverlayHook
from mmext.engine.hooks.precise_bn import PreciseBNHook
from mmext.engine.hooks.progress import ProgressHook
from mmext.engine.hooks.unreadable import UnreadableImagesHook

__all__ = [
    "CheckpointHook",
    "CompileHook",
    "FactsHook",
    "FiniteHook",
    "GlobalBatchHook",
    "MemoryHook",
    "OverlayHook",
    "PreciseBNHook",
    "ProgressHook",
    "UnreadableImagesHook",
]
