"""mmengine resets the GPU's peak memory at each line of its log, so a run's record would miss the real one."""

from typing import Any

import torch


def patch(log_processor: Any) -> None:
    log_processor.get_max_cuda_memory = lambda device=None: torch.cuda.max_memory_allocated(device) // 2**20
