_base_ = "../runtime.py"

task, default_scope = "detection", "mmdet"

model = dict(data_preprocessor=dict(type="mmext.DetPreprocessor", pad_size_divisor=32, pad_mask=True))
train_dataloader = dict(sampler=dict(group_by_aspect=True), dataset=dict(filter_cfg=dict(filter_empty_gt=True)))

# The 3x schedule. 36 epochs of COCO at batch 16 are 263,880 steps.
train_cfg = dict(max_epochs=36)
param_scheduler = dict(
    type="mmext.Schedule",
    by_epoch=False,
    decay="steps",
    milestones=(27 / 36, 33 / 36),
    warmup=500 / 263_880,
    warmup_factor=0.001,
)
