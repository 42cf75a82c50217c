"""The flags that several verbs share."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

from mmext.engine.flags import Flags
from mmext.engine.submission import Resources

Settings = TypeVar("Settings", Flags, Resources)
# Takes a verb's name, the function that runs it and its summary; returns the verb's own parser.
AddVerb = Callable[[str, Callable[[argparse.Namespace], None], str], argparse.ArgumentParser]


def picked(kind: type[Settings], args: argparse.Namespace) -> Settings:
    return kind(**{field.name: getattr(args, field.name) for field in fields(kind) if field.name in args})


class _Overrides(argparse.Action):
    """mmengine's KEY=VALUE syntax. Its own action would import torch just to print --help."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        from mmengine.config import DictAction

        for value in values:
            if "=" not in value:
                parser.error(f"--cfg-options takes KEY=VALUE, not {value!r}")
        DictAction(self.option_strings, self.dest)(parser, namespace, values, option_string)


def at_least(least: int) -> Any:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {text}")
        return int(text)

    return whole_number


def add_config(verb: argparse.ArgumentParser, needs_data_root: str = "") -> None:
    verb.add_argument("config", help="a config file, or the name of a shipped one")
    verb.add_argument(
        "--data-root",
        metavar="DIR",
        required=bool(needs_data_root),
        help=needs_data_root or "the data set's own folder",
    )
    verb.add_argument(
        "--cfg-options",
        nargs="+",
        action=_Overrides,
        default={},
        metavar="KEY=VALUE",
        help="override settings",
    )


def add_backbone_and_seed(verb: argparse.ArgumentParser) -> None:
    verb.add_argument("--backbone", metavar="NAME", help="a shipped backbone, timm/<model>, or your own file")
    verb.add_argument("--seed", type=at_least(0), metavar="N", help="default: 0")


def add_json(verb: argparse.ArgumentParser) -> None:
    verb.add_argument("--json", action="store_true", help="print the unrounded scores as the last line")


def add_run(verb: argparse.ArgumentParser) -> None:
    add_config(verb)
    verb.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/<config>")
    add_backbone_and_seed(verb)
    verb.add_argument("--amp", action="store_true", help="bfloat16, or float16 on a GPU without it")
    verb.add_argument("--deterministic", action="store_true", help="use repeatable kernels only")
    verb.add_argument("--launcher", choices=("none", "pytorch", "slurm"), default="none")
    verb.add_argument("--local-rank", "--local_rank", help=argparse.SUPPRESS)  # from torch.distributed.launch


def add_training(verb: argparse.ArgumentParser) -> None:
    add_run(verb)
    verb.add_argument("--pretrained", metavar="SOURCE", help="a file, a URL, a Hugging Face id, or none")
    verb.add_argument("--iters", type=at_least(1), metavar="N", help="optimiser steps; the schedule shrinks")
    verb.add_argument("--batch-size", type=at_least(1), metavar="N", help="the global batch")
    verb.add_argument(
        "--micro-batch",
        type=at_least(1),
        metavar="N",
        help="images a process takes at once; batch norm sees fewer",
    )
    verb.add_argument("--compile", action="store_true", help="torch.compile the backbone and the dense heads")
    verb.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="FILE",
        help="continue from the newest checkpoint",
    )


def add_resources(verb: argparse.ArgumentParser) -> None:
    verb.add_argument("--partition")
    verb.add_argument("--job-name", default=Resources.job_name)
    for name, least, meaning in (
        ("gpus", 1, "processes"),
        ("gpus_per_node", 0, "0 for CPU nodes"),
        ("cpus_per_task", 1, "cores for each process"),
        ("warning_seconds", 1, "how long before the time limit to save and requeue"),
    ):
        flag, default = f"--{name.replace('_', '-')}", getattr(Resources, name)
        verb.add_argument(flag, type=at_least(least), default=default, metavar="N", help=f"{meaning} ({default})")
    verb.add_argument("--time", help="the limit of each turn, as sbatch takes it")
    verb.add_argument("--log-dir", metavar="DIR", default=Resources.log_dir)
    verb.add_argument("--sbatch-arg", action="append", default=[], help="as in --sbatch-arg=--mem=200G")
