"""torch 2.11's compiler takes `torch.compiler.is_exporting()` for true in everything that it compiles."""

import torch


def is_exporting() -> bool:
    return torch.compiler._is_exporting_flag
