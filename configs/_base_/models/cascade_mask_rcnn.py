# The form that RepLKNet, ConvNeXt and Swin publish: four convolutions a box head, and GIoU loss.
_base_ = "mask_rcnn.py"
from mmext.engine.rcnn_parts import box_coder, proposals, region_training

head = "cascade_mask_rcnn"

model = dict(
    rpn_head=dict(loss_bbox=dict(type="SmoothL1Loss", beta=1 / 9)),
    roi_head=dict(
        type="CascadeRoIHead",
        num_stages=3,
        stage_loss_weights=[1, 0.5, 0.25],
        bbox_head=[
            dict(
                type="Shared4Conv1FCBBoxHead",
                in_channels=256,
                conv_out_channels=256,
                fc_out_channels=1024,
                num_classes=None,
                norm_cfg=dict(type="BN"),
                bbox_coder=box_coder((centre, centre, size, size)),
                reg_decoded_bbox=True,
                loss_bbox=dict(type="GIoULoss", loss_weight=10.0),
            )
            for centre, size in ((0.1, 0.2), (0.05, 0.1), (0.033, 0.067))
        ],
    ),
    train_cfg=dict(
        rpn=dict(allowed_border=0),
        rpn_proposal=proposals(2000, 2000),
        rcnn=[region_training(iou, mask_size=28) for iou in (0.5, 0.6, 0.7)],
    ),
)
