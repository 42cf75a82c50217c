import json
from pathlib import Path

import torch

from tests.gpu.commands import COMPARABLE, NO_WORKERS, SEGMENTATION, without_tf32
from tests.helpers import narrow_config, weights_of

FROZEN_NORMS = "custom_hooks = [dict(type='tests.engine.test_distributed.FrozenNormsAndCounting')]"


def test_two_processes_with_synchronised_norms_match_one(data, device):
    """The one process joins by NCCL. So do the two if each has a GPU; otherwise they share one through gloo."""
    config = narrow_config(SEGMENTATION, data, NO_WORKERS + COMPARABLE + FROZEN_NORMS * (device == "cpu"))
    for count in (1, 2):
        without_tf32("train", config, "--iters", 1, "--batch-size", 8, "--work-dir", f"on{count}", processes=count)
    one, two = weights_of("on1/iter_1.pth"), weights_of("on2/iter_1.pth")
    assert one["decode_head.conv_seg.bias"].any()  # it starts at zero
    torch.testing.assert_close(two, one, rtol=1e-3, atol=1e-3)
    record = json.loads(Path("on2/result.json").read_text())
    assert (record["environment"]["processes"], record["protocol"]["bn_batch"]) == (2, 8 if device == "cuda" else 4)
