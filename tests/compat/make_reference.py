"""Write compiled_mmcv.npz, the outputs of mmcv's real operators. Run it where they are compiled:

micromamba create -p DIR -c conda-forge 'mmcv=2.1.0=cpu*' python=3.10 py-opencv
DIR/bin/python tests/compat/make_reference.py
"""

from pathlib import Path

import numpy as np
import torch

REFERENCE = Path(__file__).with_name("compiled_mmcv.npz")


def outputs():
    from mmcv import ops

    rng = np.random.default_rng(0)

    def uniform(*shape):
        return torch.tensor(rng.random(shape).tolist())

    corners = uniform(300, 2) * 60 - 8  # some boxes cross the map's border
    boxes, scores = torch.cat([corners, corners + uniform(300, 2) * 30], 1), uniform(300)
    found = {f"nms_{offset}": ops.nms(boxes, scores, 0.4, offset=offset)[1] for offset in (0, 1)}
    found["nms_filtered"] = ops.nms(boxes, scores, 0.6, score_threshold=0.5, max_num=20)[1]
    found["batched_nms"] = ops.batched_nms(boxes, scores, torch.arange(300) % 4, dict(iou_threshold=0.3))[1]

    rois = torch.cat([torch.arange(12)[:, None] % 2, boxes[:12]], 1)
    for aligned, sampling_ratio in ((True, 0), (True, 2), (False, 0)):
        maps = uniform(2, 2, 13, 17).requires_grad_()
        pooled = ops.roi_align(maps, rois, (3, 5), 0.25, sampling_ratio, "avg", aligned)
        pooled.backward(uniform(*pooled.shape))
        found[f"roi_align_{aligned}_{sampling_ratio}"] = pooled.detach()
        found[f"roi_align_{aligned}_{sampling_ratio}_grad"] = maps.grad
    return {name: np.array(value.tolist(), np.float32) for name, value in found.items()}


if __name__ == "__main__":
    np.savez_compressed(REFERENCE, **outputs())
