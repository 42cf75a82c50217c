import torch

from tests.gpu.commands import COMPARABLE, NO_WORKERS, SEGMENTATION, without_tf32
from tests.helpers import narrow_config, weights_of

SHALLOW = "model['backbone']['depths'] = (1, 1, 1, 1)\n"


def test_a_compiled_step_equals_a_plain_one(data, monkeypatch):
    monkeypatch.setenv("TORCH_LOGS", "graph_code")
    config = narrow_config(SEGMENTATION, data, NO_WORKERS + COMPARABLE + SHALLOW)
    command = "train", config, "--iters", 1, "--batch-size", 8, "--work-dir"
    without_tf32(*command, "plain")
    assert "torch.ops.mmext.depthwise_conv2d" in without_tf32(*command, "compiled", "--compile")
    torch.testing.assert_close(weights_of("compiled/iter_1.pth"), weights_of("plain/iter_1.pth"), rtol=1e-3, atol=1e-3)
