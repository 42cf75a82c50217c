_base_ = "convnext_tiny.py"

backbone = dict(
    model=dict(arch="xlarge"),
    weights="https://dl.fbaipublicfiles.com/convnext/convnext_xlarge_22k_224.pth",
    segmentation=dict(lr=8e-5),
    detection=dict(lr=1e-4, drop_path_rate=0.8, paramwise_cfg=dict(decay_rate=0.7)),
)
