"""From a mask head's outputs to encoded masks, beside mmdet: python -m benchmarks.masks."""

import torch
from mmdet import models as stock
from mmdet.structures.mask import encode_mask_results
from mmengine import ConfigDict, DefaultScope
from mmengine.structures import InstanceData
from torch.nn import functional as F

from benchmarks.timing import best_seconds, print_header, print_row
from mmext import heads
from mmext.evaluation.run_lengths import encode_masks

MASKS, CLASSES = 100, 80


def detections(width: int, height: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Smooth blobs in boxes whose sides run from 2% to 70% of the image's, evenly on a log scale."""
    logits = F.interpolate(4 * torch.randn(MASKS, CLASSES, 4, 4), size=28, mode="bicubic")
    size = torch.tensor([width, height])
    sides = size * 0.02 * 35 ** torch.rand(MASKS, 1)
    corners = torch.rand(MASKS, 2) * (size - sides)
    return logits, torch.cat([corners, corners + sides], dim=1)


def compare(width: int, height: int) -> None:
    (logits, boxes), labels = detections(width, height), torch.randint(CLASSES, (MASKS,))
    meta, settings = dict(ori_shape=(height, width), scale_factor=(1.0, 1.0)), ConfigDict(mask_thr_binary=0.5)
    theirs, ours = stock.FCNMaskHead(), heads.FCNMaskHead()

    def pasted(head: stock.FCNMaskHead) -> torch.Tensor:
        found = InstanceData(bboxes=boxes.clone(), labels=labels)
        return head.predict_by_feat([logits], [found], [meta], settings, rescale=True)[0].masks

    before, after = best_seconds(
        [lambda: encode_mask_results(pasted(theirs).numpy()), lambda: encode_masks(pasted(ours))]
    )
    print_row(f"{width}x{height}", f"{1000 * before:.0f}", f"{1000 * after:.1f}", f"{before / after:.1f}x")


def main() -> None:
    torch.manual_seed(0)
    print_header("Image, with 100 masks", "Stock, ms", "mmext, ms", "Ratio")
    with DefaultScope.overwrite_default_scope("mmdet"):
        for size in ((640, 480), (333, 500), (2048, 1024)):
            compare(*size)


if __name__ == "__main__":
    main()
