_base_ = "cvt13.py"

backbone = dict(model=dict(arch="21"), weights="microsoft/cvt-21")
