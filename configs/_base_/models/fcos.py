_base_ = "detector.py"

head = "fcos"

model = dict(
    type="mmext.SingleStageDetector",
    neck=dict(
        type="FPN",
        out_channels=256,
        start_level=1,
        num_outs=5,
        add_extra_convs="on_output",
        relu_before_extra_convs=True,
    ),
    bbox_head=dict(
        type="FCOSHead",
        in_channels=256,
        feat_channels=256,
        stacked_convs=4,
        strides=[8, 16, 32, 64, 128],
        num_classes=None,
    ),
    test_cfg=dict(
        nms_pre=1000,
        min_bbox_size=0,
        score_thr=0.05,
        nms=dict(type="nms", iou_threshold=0.5),
        max_per_img=100,
    ),
)
