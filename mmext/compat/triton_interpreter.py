"""Triton 3.6's interpreter, which torch 2.11 brings, calls `int` on a loop's one-element bound. numpy 2.4 refuses."""

from typing import Any


def patch(interpreter: Any) -> None:
    if not interpreter.triton.__version__.startswith(("3.6.", "3.7.")):
        return
    prepare = interpreter._patch_lang_tensor

    def prepare_with_index(tensor: type, scope: Any) -> None:
        prepare(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = prepare_with_index
