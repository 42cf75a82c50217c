"""Benchmark vision backbones on dense prediction. Importing this makes mmseg and mmdet importable."""

from mmext import compat

__version__ = "0.1.0"

compat.install()
