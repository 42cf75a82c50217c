import pytest
from mmdet import datasets as detection
from mmseg import datasets as segmentation

from mmext import data


@pytest.mark.parametrize(
    ("ours", "stock"),
    [
        (data.ADE20K, segmentation.ADE20KDataset),
        (data.Cityscapes, segmentation.CityscapesDataset),
        (data.VocSegmentation, segmentation.PascalVOCDataset),
        (data.Coco, detection.CocoDataset),
        (data.Voc, detection.VOCDataset),
    ],
)
def test_classes_and_mask_colours_are_those_of_stock_checkpoints(ours, stock):
    assert ours.METAINFO["classes"] == stock.METAINFO["classes"]
    if issubclass(ours, data.MaskFolders):
        assert ours.METAINFO["palette"] == stock.METAINFO["palette"]
