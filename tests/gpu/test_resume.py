import pytest

from tests.gpu.commands import NO_WORKERS, SEGMENTATION, mmext
from tests.helpers import assert_same_weights, narrow_config


@pytest.mark.parametrize(("name", "flags"), [(SEGMENTATION, ["--amp"]), ("mask_rcnn_convnext_tiny_coco", [])])
def test_a_deterministic_run_resumes_to_the_same_bits(name, flags, data):
    config = narrow_config(name, data, NO_WORKERS + "default_hooks = dict(checkpoint=dict(interval=2))")
    command = "train", config, "--iters", 4, "--batch-size", 4, "--deterministic", *flags
    mmext(*command, "--work-dir", "straight")
    mmext(*command, "--work-dir", "resumed", "--resume", "straight/iter_2.pth")
    assert_same_weights("straight/iter_4.pth", "resumed/iter_4.pth")
