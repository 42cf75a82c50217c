"""`mmext check`."""

import argparse

from mmext.cli.options import AddVerb, add_training, at_least, picked
from mmext.engine.flags import Flags


def add_verbs(add: AddVerb) -> None:
    verb = add("check", check, "list every problem with a run's config, weights and data, on a CPU")
    add_training(verb)
    verb.add_argument(
        "--gpus", type=at_least(1), default=1, metavar="N", help="the processes that will share the batch"
    )
    verb.add_argument("--quick", action="store_true", help="read a sample of the training split, and draw nothing")


def check(args: argparse.Namespace) -> None:
    from mmext.engine import training

    training.require_no_problem(picked(Flags, args), args.gpus, args.quick)
    print("No problem found.")
