_base_ = "replknet31b.py"

backbone = dict(
    model=dict(arch="31L"),
    weights=None,
    hint="The published runs start from RepLKNet-31L_ImageNet-22K.pth, which has no plain download: "
    "https://drive.google.com/file/d/16jcPsPwo5rko7ojWS9k_W-svHX-iFknY/view",
    segmentation=dict(drop_path_rate=0.3),
    detection=dict(drop_path_rate=0.7),
)
