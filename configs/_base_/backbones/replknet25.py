_base_ = "replknet31b.py"

backbone = dict(
    model=dict(arch="25"),
    weights=None,
    hint="None were published.",
)
