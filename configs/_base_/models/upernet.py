_base_ = "../runtime.py"

task, head, default_scope = "segmentation", "upernet", "mmseg"
env_cfg = dict(cudnn_benchmark=True)  # every crop has one size

# Batch norms become SyncBN on several GPUs. Widths follow the backbone, and classes the data set.
model = dict(
    type="mmext.Segmentor",
    data_preprocessor=dict(type="mmext.SegPreprocessor"),
    decode_head=dict(
        type="mmext.UPerHead",
        in_index=[0, 1, 2, 3],
        channels=512,
        pool_scales=(1, 2, 3, 6),
        dropout_ratio=0.1,
        num_classes=None,
        norm_cfg=dict(type="BN"),
        align_corners=False,
        loss_decode=dict(type="CrossEntropyLoss", loss_weight=1.0),
    ),
    auxiliary_head=dict(
        type="mmext.FCNHead",
        in_index=2,
        channels=256,
        num_convs=1,
        concat_input=False,
        dropout_ratio=0.1,
        num_classes=None,
        norm_cfg=dict(type="BN"),
        align_corners=False,
        loss_decode=dict(type="CrossEntropyLoss", loss_weight=0.4),
    ),
)
param_scheduler = dict(type="mmext.Schedule", by_epoch=False, decay="linear", warmup=1500 / 160_000, warmup_factor=1e-6)
