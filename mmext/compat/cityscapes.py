"""Call cityscapesscripts as a library."""

import copy
from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np

from mmext.errors import UserError


def official_scores(predictions: Sequence[str], labels: Sequence[str], instances: bool) -> dict[str, Any]:
    """Run the official pixel-level evaluation; `instances` adds the instance-weighted scores."""
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official

    def refuse(message: str) -> None:
        raise UserError(f"cityscapesscripts: {message}")

    settings = copy.copy(official.args)
    settings.quiet, settings.JSONOutput, settings.evalInstLevelScore = True, False, instances
    # numpy 2.4 removed in1d, and the script reports an error by leaving the interpreter.
    with (
        mock.patch.object(np, "in1d", np.isin, create=True),
        mock.patch.object(official, "printError", refuse),
    ):
        return official.evaluateImgLists(predictions, labels, settings)
