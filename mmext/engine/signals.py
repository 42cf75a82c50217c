"""Turn a scheduler's signal into a request that the loops honour between steps."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from mmext.errors import STOP_SIGNALS

_received: list[int] = []


@contextmanager
def deferred_stops() -> Iterator[None]:
    previous = [signal.signal(number, lambda number, _: _received.append(number)) for number in STOP_SIGNALS]
    try:
        yield
    finally:
        _received.clear()
        for number, handler in zip(STOP_SIGNALS, previous, strict=True):
            signal.signal(number, handler)


def agreed_stop() -> str | None:
    """Return the name of a signal that any process has received. All processes must call this together."""
    import torch
    from mmengine.dist import all_reduce

    number = torch.tensor(max(_received, default=0))
    all_reduce(number, "max")
    return signal.Signals(int(number)).name if number else None
