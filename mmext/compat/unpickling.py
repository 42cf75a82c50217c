"""Open training checkpoints without running their code.

torch's restricted loader refuses a whole file for one bystander, such as an argparse Namespace or
mmengine's log history. Known bystanders are rebuilt as inert placeholders; anything else stays refused.
"""

import os
from typing import Any

import torch

_BYSTANDERS = (
    "argparse.Namespace",
    "builtins.getattr",  # how mmengine's HistoryBuffer names its methods
    "mmcv.utils.config.ConfigDict",
    "mmengine.config.config.ConfigDict",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy.dtype",
    "numpy.ndarray",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
)


class Placeholder:
    """Accepts whatever the pickle gives it and keeps nothing."""

    def __init__(self, *_args: Any) -> None: ...

    def __setstate__(self, _state: Any) -> None: ...


def restricted_load(path: str | os.PathLike[str], map_location: Any = "cpu") -> Any:
    # A class each: torch keys its allow-list by object.
    stand_ins: list[Any] = [(type("Placeholder", (Placeholder,), {}), name) for name in _BYSTANDERS]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(os.path.expanduser(path), map_location=map_location, weights_only=True)


def patch(checkpoint: Any) -> None:
    """Let mmengine reopen its own checkpoints."""
    checkpoint.CheckpointLoader.register_scheme(prefixes="", loader=restricted_load, force=True)
