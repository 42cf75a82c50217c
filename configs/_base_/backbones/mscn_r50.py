_base_ = "resnet50.py"

backbone = dict(
    weights=None,
    hint="No MSCN weights are public. Make them with `mmext train pretrain_mscn_r50 --data-root IMAGES`.",
)
