_base_ = "faster_rcnn_c4.py"

head = "mask_rcnn_c4"

# With no extractor of its own, the mask head reuses the box head's 7x7 features.
model = dict(
    roi_head=dict(mask_head=dict(type="mmext.FCNMaskHead", num_convs=0, conv_out_channels=256, num_classes=None)),
    train_cfg=dict(rcnn=dict(mask_size=14)),
    test_cfg=dict(rcnn=dict(mask_thr_binary=0.5)),
)
