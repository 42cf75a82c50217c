"""Timings beside the stock stack. Run each as `python -m benchmarks.<name>` on an idle machine."""
