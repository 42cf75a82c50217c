"""The ways in which a command ends early without a traceback."""

import signal
from collections.abc import Iterable

# What schedulers send ahead of preemption or a time limit. The last is submitit's.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class Stop(Exception):
    """Ends a command with its message and `status`."""

    status = 1


class UserError(Stop):
    """A mistake in a file or setting. The message names it and the cure."""

    status = 2


class Interrupted(Stop):
    """A signal stopped the run after its state was saved."""

    status = 75  # EX_TEMPFAIL: try again


def some(items: Iterable[object], limit: int = 3) -> str:
    """List the first few of `items` for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
