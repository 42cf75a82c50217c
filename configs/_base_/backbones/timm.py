# For `--backbone timm/<model>`, which fills in the model's name and weights. The settings are our choice.
backbone = dict(
    model=dict(type="mmext.TimmModel"),
    hint="timm has none for this model.",
    segmentation=dict(lr=6e-5, weight_decay=0.01),
    detection=dict(lr=1e-4, weight_decay=0.05),
)
