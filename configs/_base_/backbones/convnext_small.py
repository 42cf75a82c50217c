_base_ = "convnext_tiny.py"

backbone = dict(
    model=dict(arch="small"),
    weights="https://dl.fbaipublicfiles.com/convnext/convnext_small_1k_224.pth",
    segmentation=dict(drop_path_rate=0.3),
    detection=dict(lr=2e-4, drop_path_rate=0.6, paramwise_cfg=dict(decay_rate=0.7)),
)
