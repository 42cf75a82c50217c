"""What a command line can say about a run."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Flags:
    config: str
    work_dir: str | None = None
    data_root: str | None = None
    backbone: str | None = None
    pretrained: str | None = None
    iters: int | None = None
    batch_size: int | None = None
    micro_batch: int | None = None
    seed: int | None = None
    deterministic: bool = False
    amp: bool = False
    compile: bool = False
    resume: bool | str = False  # True for the newest checkpoint, or the file to resume from
    launcher: str = "none"
    tta: bool = False
    show_dir: str | None = None
    cfg_options: dict[str, Any] = field(default_factory=dict)
