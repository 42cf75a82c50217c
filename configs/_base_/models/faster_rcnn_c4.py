# The MoCo protocol's detector: proposals from layer3, and layer4 on each region. SGD for any ResNet.
_base_ = "faster_rcnn.py"
from mmext.engine.rcnn_parts import proposals, roi_extractor

head = "faster_rcnn_c4"
backbone_args, fixed_optimiser = dict(c4=True), True

model = dict(
    data_preprocessor=dict(pad_size_divisor=1),
    neck=None,
    rpn_head=dict(anchor_generator=dict(scales=[2, 4, 8, 16, 32], strides=[16])),
    roi_head=dict(
        shared_head=dict(type="mmext.C4Head"),
        bbox_roi_extractor=dict(_delete_=True, **roi_extractor(14, strides=[16])),
        bbox_head=dict(type="BBoxHead", with_avg_pool=True, roi_feat_size=7),
    ),
    train_cfg=dict(rpn_proposal=proposals(12_000, 2000)),
    test_cfg=dict(rpn=proposals(6000, 1000)),
)
# These widths follow the ResNet's.
del _base_.model.rpn_head.in_channels, _base_.model.rpn_head.feat_channels
del _base_.model.roi_head.bbox_head.in_channels, _base_.model.roi_head.bbox_head.fc_out_channels

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="SGD", lr=0.02, momentum=0.9, weight_decay=1e-4),
    paramwise_cfg=dict(decay_biases=True),
)
default_hooks = dict(precise_bn=dict(type="mmext.PreciseBNHook", batches=200))
