"""Configs, loops, hooks and launching, on mmengine's runner."""
