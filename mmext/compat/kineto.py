"""torch's profiler prints each start and stop, and an error where there is no GPU."""

import os


def silence_profiler() -> None:
    """Call before the profiler's first use, when it reads the level."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
