"""Read a file, recognise its layout, rename its keys, load it strictly."""

from mmext.checkpoints.reading import Checkpoint, StateDict, read_checkpoint
from mmext.checkpoints.strict import load_backbone, load_model

__all__ = ["Checkpoint", "StateDict", "load_backbone", "load_model", "read_checkpoint"]
