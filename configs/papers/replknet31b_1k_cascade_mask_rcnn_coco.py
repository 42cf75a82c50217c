# The rate is the published one, but its batch is not stated. 16 is our choice.
_base_ = "../cascade_mask_rcnn_replknet31b_coco.py"

optim_wrapper = dict(optimizer=dict(lr=4e-4))
