_base_ = "../cascade_mask_rcnn_convnext_tiny_coco.py"

optim_wrapper = dict(optimizer=dict(lr=2e-4), paramwise_cfg=dict(decay_rate=0.7))
