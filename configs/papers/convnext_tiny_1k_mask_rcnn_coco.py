# The common protocol is this paper's.
_base_ = "../mask_rcnn_convnext_tiny_coco.py"
