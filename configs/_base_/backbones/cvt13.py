# No dense recipe is published. These are the Swin baseline's settings, with the drop path of pretraining.
backbone = dict(
    model=dict(type="mmext.CvT", arch="13"),
    weights="microsoft/cvt-13",
    segmentation=dict(lr=6e-5, weight_decay=0.01),
    detection=dict(lr=1e-4, weight_decay=0.05),
)
