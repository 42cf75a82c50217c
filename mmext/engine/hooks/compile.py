"""`--compile`."""

from typing import Any

from mmengine.hooks import Hook

from mmext.engine.compilation import compile_dense_parts
from mmext.engine.loops import bare_model
from mmext.registry import HOOKS


@HOOKS.register_module()
class CompileHook(Hook):
    """Compiles the training step's dense parts, once the memory hook has measured them as they are."""

    def before_train(self, runner: Any) -> None:
        compile_dense_parts(bare_model(runner))
        runner.logger.info("The first steps compile the model, which takes minutes.")
