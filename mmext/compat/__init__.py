"""Every workaround for a dependency. Nothing heavy is imported until the dependency itself is."""

import sys

from mmext.compat.import_hooks import AfterImport, Fallback


def install() -> None:
    sys.meta_path.append(Fallback("mmcv._ext", "mmext.compat.mmcv_ops"))
    for target, patch in (
        ("mmengine.config.config", "mmext.compat.config_bases"),
        ("mmengine.registry.registry", "mmext.compat.config_classes"),
        ("mmengine.runner.checkpoint", "mmext.compat.unpickling"),
        ("mmengine.runner.log_processor", "mmext.compat.peak_memory"),
        ("torch._inductor.ir", "mmext.compat.inductor"),
        ("triton.runtime.interpreter", "mmext.compat.triton_interpreter"),
    ):
        AfterImport(target, patch).install()
