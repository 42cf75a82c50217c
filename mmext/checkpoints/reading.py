"""Read weights and their metadata without running anything in the file."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from mmext.checkpoints.sources import is_url, local_file
from mmext.compat.unpickling import restricted_load
from mmext.errors import UserError
from mmext.files import sha256

StateDict = dict[str, Tensor]
FORMAT = 1  # of `meta["mmext"]` in the checkpoints that we write
_WRAPPERS = ("state_dict", "model", "model_state_dict")


@dataclass
class Checkpoint:
    source: str
    path: Path
    content: dict[str, Any]
    state: StateDict

    @property
    def facts(self) -> dict[str, Any]:
        """What mmext recorded about the run that wrote this file; empty for other files."""
        meta = self.content.get("meta")
        return meta.get("mmext", {}) if isinstance(meta, dict) else {}

    @cached_property
    def sha256(self) -> str:
        return sha256(self.path)


def read_checkpoint(source: str | Path) -> Checkpoint:
    source = str(source)
    path = local_file(source)
    try:
        content = load_file(path) if path.suffix == ".safetensors" else restricted_load(path)
    except Exception as error:  # a damaged pickle can raise anything
        if is_url(source):
            path.unlink()  # an error page, say: fetch it afresh next time
        raise UserError(_why_unreadable(source, error)) from error
    state = content
    while isinstance(state, dict) and (inner := [k for k in _WRAPPERS if isinstance(state.get(k), dict)]):
        state = state[inner[0]]
    tensors = {str(k): v for k, v in state.items() if isinstance(v, Tensor)} if isinstance(state, dict) else {}
    if not tensors:
        raise UserError(f"{source} holds no weights, at its top level or under {' or '.join(_WRAPPERS)}.")
    checkpoint = Checkpoint(source, path, content, tensors)
    if checkpoint.facts.get("format", FORMAT) > FORMAT:
        raise UserError(f"{source} was written by a newer mmext. Upgrade mmext to read it.")
    return checkpoint


def _why_unreadable(source: str, error: Exception) -> str:
    if refused := re.search(r"GLOBAL (\S+)", str(error)):
        return (
            f"{source} would have to run {refused[1]} to load, and checkpoints never run code here. "
            "If you trust the file, save its state dict alone and pass that."
        )
    return (
        f"{source} is not a whole PyTorch or safetensors checkpoint ({type(error).__name__}): it may be "
        "cut off, or a web page saved in its place. Fetch it again, or give --pretrained another file."
    )
