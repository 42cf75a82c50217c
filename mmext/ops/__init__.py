"""Tensor functions on torch alone."""

from mmext.ops.blur import gaussian_blur, high_pass
from mmext.ops.depthwise import depthwise_conv2d
from mmext.ops.upsampled_conv import conv3x3_of_upsampled
from mmext.ops.upsampled_loss import upsampled_cross_entropy

__all__ = ["conv3x3_of_upsampled", "depthwise_conv2d", "gaussian_blur", "high_pass", "upsampled_cross_entropy"]
