"""Make torch's ONNX exporter divide sizes as Python does, and keep it quiet."""

import logging
import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onnxscript import opset18 as op


def _floor_division(dividend: Any, divisor: Any) -> Any:
    """onnxscript rounds towards zero, so `-(-height // stride)` comes out one short."""
    return op.Div(op.Sub(dividend, op.Mod(dividend, divisor)), divisor)


TRANSLATIONS: dict[Any, Any] = {operator.floordiv: _floor_division}


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """It warns of every optimisation that it passes over. What counts is the check of its result."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
