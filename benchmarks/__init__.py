"""Timings beside the stock stack. Run each as `python -m benchmarks.<name>` on an idle machine."""

import mmext  # noqa: F401  (lets mmseg and mmdet import)
