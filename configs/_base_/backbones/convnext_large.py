_base_ = "convnext_tiny.py"

backbone = dict(
    model=dict(arch="large"),
    weights="https://dl.fbaipublicfiles.com/convnext/convnext_large_22k_224.pth",
    detection=dict(lr=1e-4, drop_path_rate=0.7, paramwise_cfg=dict(decay_rate=0.7)),
)
