_base_ = "replknet31b.py"

backbone = dict(
    model=dict(arch="XL"),
    weights=None,
    hint="The published runs start from RepLKNet-XL_MegData73M_pretrain.pth, which has no plain download: "
    "https://drive.google.com/file/d/1CBHAEUlCzoHfiAQmMIjZhDMAIyHUmAAj/view",
    segmentation=dict(drop_path_rate=0.5),
    detection=dict(drop_path_rate=0.5),
)
