"""`mmext check`."""

import argparse
import textwrap

from mmext.cli.options import AddVerb, add_training, at_least, picked
from mmext.engine.flags import Flags
from mmext.errors import UserError


def add_verbs(add: AddVerb) -> None:
    verb = add("check", check, "list every problem with a run's config, weights and data, on a CPU")
    add_training(verb)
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
