_base_ = "replknet31b.py"

backbone = dict(
    model=dict(arch="13"),
    weights=None,
    hint="Its authors share them at https://drive.google.com/file/d/15gohkZof_Qi4__jluUXacB_0Gvbuf5GI/view",
)
