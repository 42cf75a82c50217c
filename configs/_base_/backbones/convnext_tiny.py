backbone = dict(
    model=dict(type="mmext.ConvNeXt", arch="tiny"),
    # The published dense runs start from these. timm's fb_in1k holds the EMA weights.
    weights="https://dl.fbaipublicfiles.com/convnext/convnext_tiny_1k_224.pth",
    segmentation=dict(
        lr=1e-4,
        weight_decay=0.05,
        drop_path_rate=0.4,
        paramwise_cfg=dict(decay_type="stage_wise", decay_rate=0.9),
    ),
    detection=dict(
        lr=1e-4,
        weight_decay=0.05,
        drop_path_rate=0.4,
        paramwise_cfg=dict(decay_type="layer_wise", decay_rate=0.95),
    ),
)
