"""The `mmext` command. Heavy libraries are imported only by the verb that needs them."""

import sys
from collections.abc import Sequence

from mmext.cli.parser import build_parser
from mmext.compat.allocator import use_huge_pages
from mmext.compat.noise import silence_dependencies
from mmext.errors import Stop, UserError

_MISSING_SYSTEM_LIBRARY = (
    "OpenCV needs a system library that this machine lacks ({}). Use its headless build:\n"
    "  pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
)


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    use_huge_pages()
    silence_dependencies()
    try:
        try:
            args.run(args)
        except ImportError as error:
            if "libGL" in str(error) or "libgthread" in str(error) or "libxcb" in str(error):
                raise UserError(_MISSING_SYSTEM_LIBRARY.format(error)) from error
            raise
    except Stop as stop:
        print(f"mmext {args.verb}: {stop}", file=sys.stderr)
        return stop.status
    return 0
