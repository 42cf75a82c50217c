"""Tensor functions on torch alone."""

from mmext.ops.blur import gaussian_blur, high_pass
from mmext.ops.chunked_attention import attention
from mmext.ops.depthwise import depthwise_conv2d
from mmext.ops.paste import paste_masks
from mmext.ops.resized_argmax import resized_argmax
from mmext.ops.roi_align import pyramid_roi_align
from mmext.ops.upsampled_conv import conv3x3_of_upsampled
from mmext.ops.upsampled_loss import upsampled_cross_entropy
from mmext.ops.winograd import conv3x3

__all__ = [
    "attention",
    "conv3x3",
    "conv3x3_of_upsampled",
    "depthwise_conv2d",
    "gaussian_blur",
    "high_pass",
    "paste_masks",
    "pyramid_roi_align",
    "resized_argmax",
    "upsampled_cross_entropy",
]
