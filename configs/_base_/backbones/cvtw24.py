_base_ = "cvt13.py"

backbone = dict(model=dict(arch="W24"), weights="microsoft/cvt-w24-384-22k")
