_base_ = "replknet31b_1k_cascade_mask_rcnn_coco.py"

_base_.model.backbone.drop_path_rate = 0.4
_base_.model.backbone.init_cfg = dict(
    type="Pretrained",
    checkpoint=None,
    hint="The published run starts from RepLKNet-31B_ImageNet-22K.pth, which has no plain download: "
    "https://drive.google.com/file/d/1PYJiMszZYNrkZOeYwjccvxX8UHMALB7z/view",
)
