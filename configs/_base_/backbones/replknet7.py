_base_ = "replknet31b.py"

backbone = dict(
    model=dict(arch="7"),
    weights=None,
    hint="None were published.",
)
