"""The `mmext` command. Heavy libraries are imported only by the verb that needs them."""

import errno
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mmext.cli.parser import build_parser
from mmext.compat.allocator import use_huge_pages
from mmext.compat.noise import silence_dependencies
from mmext.errors import Stop, UserError

_MISSING_SYSTEM_LIBRARY = (
    "OpenCV needs a system library that this machine lacks ({}). Use its headless build:\n"
    "  pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
)
# By name, since importing torch's classes would slow every verb.
_CURES = {
    "OutOfMemoryError": "Free the GPU or use a larger one. Training also needs less on more devices, or with --amp.",
    "BackendCompilerFailed": "torch could not compile this model. Run without --compile.",
}


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    use_huge_pages()
    silence_dependencies()
    try:
        with _known_causes():
            args.run(args)
    except Stop as stop:
        print(f"mmext {args.verb}: {stop}", file=sys.stderr)
        return stop.status
    except KeyboardInterrupt:
        print(f"mmext {args.verb}: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `mmext leaderboard | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


@contextmanager
def _known_causes() -> Iterator[None]:
    """Explain the faults that can surface at any line."""
    try:
        yield
    except ImportError as error:
        if any(library in str(error) for library in ("libGL", "libgthread", "libglib", "libxcb")):
            raise UserError(_MISSING_SYSTEM_LIBRARY.format(error)) from error
        raise
    except KeyError as error:
        if unknown := re.search(r"[\w.]+ is not in the .+? registry", str(error)):
            raise UserError(f"The config's type {unknown[0]}. Check its spelling and scope.") from error
        raise
    except RuntimeError as error:
        if cure := next((_CURES[kind.__name__] for kind in type(error).__mro__ if kind.__name__ in _CURES), None):
            cause = str(error).strip().partition("\n")[0]
            raise Stop(f"{cause}\n{cure}") from error
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise Stop(f"{error.strerror}. Saved checkpoints are whole: make room and use --resume.") from error
        raise
