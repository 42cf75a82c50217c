# The settings are our choice.
backbone = dict(
    model=dict(type="mmext.MSCN"),
    weights="timm/resnet50.tv_in1k",
    segmentation=dict(lr=1e-4, weight_decay=0.05),
    detection=dict(lr=1e-4, weight_decay=0.05),
)
