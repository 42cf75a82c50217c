import subprocess
import sys

import numpy as np
import pytest
import torch

from mmext.errors import UserError
from tests.compat.make_reference import REFERENCE, outputs


def test_nms_and_roi_align_equal_the_compiled_operators():
    ours, compiled = outputs(), np.load(REFERENCE)
    assert sorted(ours) == sorted(compiled)
    for name, values in ours.items():
        np.testing.assert_allclose(values, compiled[name], rtol=1e-5, atol=1e-6, err_msg=name)


def test_focal_loss_equals_mmdets_python_version():
    from mmcv.ops import sigmoid_focal_loss
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

    logits, target = torch.randn(20, 4, requires_grad=True), torch.arange(20) % 5
    ours = sigmoid_focal_loss(logits, target, 2.0, 0.25, None, "sum")
    stock = py_sigmoid_focal_loss(logits, torch.eye(5)[target, :4], reduction="sum")
    torch.testing.assert_close(ours, stock)
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(stock, logits))


def test_any_other_operator_fails_by_name_when_called():
    from mmcv.ops import soft_nms

    with pytest.raises(UserError, match="softnms"):
        soft_nms(torch.rand(3, 4), torch.rand(3))


def test_importing_mmext_is_light_and_leaves_a_compiled_mmcv_alone(tmp_path):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv" / "__init__.py").touch()
    (tmp_path / "mmcv" / "_ext.py").write_text("nms = 'compiled'")
    code = "import sys, mmext, mmcv._ext; print(mmcv._ext.nms, {'torch', 'numpy', 'mmengine'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "compiled set()\n"
