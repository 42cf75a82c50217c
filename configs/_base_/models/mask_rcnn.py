_base_ = "faster_rcnn.py"
from mmext.engine.rcnn_parts import region_training, roi_extractor

head = "mask_rcnn"

model = dict(
    roi_head=dict(
        mask_roi_extractor=roi_extractor(14, out_channels=256),
        mask_head=dict(type="mmext.FCNMaskHead", num_convs=4, in_channels=256, conv_out_channels=256, num_classes=None),
    ),
    train_cfg=dict(rcnn=region_training(0.5, low_quality=True, mask_size=28)),
    test_cfg=dict(rcnn=dict(mask_thr_binary=0.5)),
)
