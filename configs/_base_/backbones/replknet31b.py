# The rates are our choice: the published ones are for far larger or unstated batches.
backbone = dict(
    model=dict(type="mmext.RepLKNet", arch="31B"),
    weights="https://download.openmmlab.com/mmclassification/v0/replknet/"
    "replknet-31B_3rdparty_in1k_20221118-fd08e268.pth",
    segmentation=dict(lr=1e-4, weight_decay=0.05, drop_path_rate=0.5, paramwise_cfg=dict(decay_biases=True)),
    detection=dict(lr=1e-4, weight_decay=0.05, drop_path_rate=0.6, paramwise_cfg=dict(decay_biases=True)),
)
