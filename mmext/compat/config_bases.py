"""Let a config inherit from an installed package: `_base_ = "mmext::upernet_cvt13_ade20k.py"`.

mmengine takes the `::` prefix for a fixed list of packages, and finds those with `pkg_resources`,
which setuptools no longer ships.
"""

from importlib.metadata import distribution, distributions
from typing import Any

from mmext.files import CONFIGS

_IMPORT_NAMES = {"mmsegmentation": "mmseg"}


def patch(config: Any) -> None:
    resolve = config.Config._get_cfg_path

    def resolve_ours_too(base: str, filename: str) -> tuple[str, str | None]:
        if base.startswith("mmext::"):
            return str(CONFIGS / base.removeprefix("mmext::")), None
        return resolve(base, filename)

    config.Config._get_cfg_path = staticmethod(resolve_ours_too)
    config.is_installed = lambda name: any(distributions(name=name))
    config.get_installed_path = lambda name: str(distribution(name).locate_file(_IMPORT_NAMES.get(name) or name))
