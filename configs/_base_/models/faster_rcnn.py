_base_ = "detector.py"
from mmext.engine.rcnn_parts import box_coder, matching, proposals, region_training, roi_extractor

head = "faster_rcnn"

model = dict(
    type="mmext.TwoStageDetector",
    neck=dict(type="FPN", out_channels=256, num_outs=5),
    rpn_head=dict(
        type="mmext.RPNHead",
        in_channels=256,
        feat_channels=256,
        anchor_generator=dict(type="AnchorGenerator", scales=[8], ratios=[0.5, 1.0, 2.0], strides=[4, 8, 16, 32, 64]),
        bbox_coder=box_coder((1.0, 1.0, 1.0, 1.0)),
        loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=True),
        loss_bbox=dict(type="L1Loss"),
    ),
    roi_head=dict(
        type="StandardRoIHead",
        bbox_roi_extractor=roi_extractor(7, out_channels=256),
        bbox_head=dict(
            type="Shared2FCBBoxHead",
            in_channels=256,
            fc_out_channels=1024,
            num_classes=None,
            bbox_coder=box_coder((0.1, 0.1, 0.2, 0.2)),
            loss_bbox=dict(type="L1Loss"),
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=matching(0.7, 0.3, low_quality=True),
            sampler=dict(type="RandomSampler", num=256, pos_fraction=0.5, add_gt_as_proposals=False),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=proposals(2000, 1000),
        rcnn=region_training(0.5),
    ),
    test_cfg=dict(
        rpn=proposals(1000, 1000),
        rcnn=dict(score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100),
    ),
)
