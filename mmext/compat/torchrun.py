"""torchrun, as `python -m mmext.compat.torchrun`, but it lets its workers stop in their own time.

torchrun itself kills them 30 seconds after SIGTERM, dies of SIGUSR1 and SIGUSR2, and exits with 1 whatever they did.
"""

import signal
import sys
from typing import Any

import psutil

from mmext.errors import STOP_SIGNALS, Interrupted


def _forward(number: int, _frame: Any) -> None:
    workers = psutil.Process().children()
    if not workers:
        sys.exit(Interrupted.status)
    for worker in workers:
        worker.send_signal(number)


def main() -> int:
    for number in STOP_SIGNALS:
        signal.signal(number, _forward)
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    args = run.parse_args(["--signals-to-handle=SIGINT,SIGHUP,SIGQUIT", *sys.argv[1:]])
    args.training_script_args = [word.replace("$", "$$") for word in args.training_script_args]  # read as templates
    try:
        run.run(args)
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0:
            print(f"Process {rank} was killed by {failure.signal_name()}.", file=sys.stderr)
        return max(failure.exitcode, 1)
    return 0


if __name__ == "__main__":
    sys.exit(main())
