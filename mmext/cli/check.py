"""`mmext check`."""

import argparse
import textwrap

from mmext.cli.options import AddVerb, add_run, at_least, picked
from mmext.engine.flags import Flags
from mmext.errors import UserError


def add_verbs(add: AddVerb) -> None:
    verb = add("check", check, "list every problem with a run's config, weights and data, on a CPU")
    add_run(verb)
    as_for_train = verb.add_argument_group("as for train")
    as_for_train.add_argument("--pretrained", metavar="SOURCE")
    for flag in ("--iters", "--batch-size", "--micro-batch"):
        as_for_train.add_argument(flag, type=at_least(1), metavar="N")
    as_for_train.add_argument("--compile", action="store_true")
    as_for_train.add_argument("--resume", nargs="?", const=True, default=False, metavar="FILE")
    verb.add_argument(
        "--gpus", type=at_least(1), default=1, metavar="N", help="the processes that will share the batch"
    )
    verb.add_argument("--quick", action="store_true", help="read a sample of the training split, and draw nothing")


def check(args: argparse.Namespace) -> None:
    from mmext.engine import checking

    if problems := checking.check(picked(Flags, args), args.gpus, args.quick):
        listed = "".join(f"\n- {textwrap.indent(problem, '  ').lstrip()}" for problem in problems)
        raise UserError(f"{len(problems)} problem{'s' * (len(problems) > 1)}{listed}")
    print("No problem found.")
