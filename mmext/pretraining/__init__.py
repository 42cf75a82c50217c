"""Masked Siamese ConvNets (arXiv 2206.07700): masked views, a contrastive loss, and probes of the result."""

from mmext.pretraining.crops import RandomCrops
from mmext.pretraining.siamese import SiameseNetwork
from mmext.pretraining.views import Views

__all__ = ["RandomCrops", "SiameseNetwork", "Views"]
