"""`mmext sweep`: its flags, and which of its jobs they ask for."""

from argparse import SUPPRESS, Namespace
from dataclasses import replace
from pathlib import Path

from mmext.cli.options import AddVerb, add_resources, at_least, picked
from mmext.engine.submission import Resources
from mmext.errors import UserError
from mmext.files import shipped_studies


def add_verbs(add: AddVerb) -> None:
    verb = add("sweep", sweep, "check and run a study of backbones x tasks x seeds, and rank the results")
    verb.add_argument("study", help=f"a TOML file, or a shipped study: {', '.join(shipped_studies())}")
    verb.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/<study>, beside the file")
    verb.add_argument(
        "--only", nargs="+", action="extend", default=[], metavar="NAME", help="tasks, backbones, seed<N>"
    )
    verb.add_argument("--skip", nargs="+", action="extend", default=[], metavar="NAME", help="leave these out")
    verb.add_argument("--changed", choices=("redo", "keep"), help="what to do with runs whose settings have changed")
    instead = verb.add_argument_group("in place of running").add_mutually_exclusive_group()
    instead.add_argument("--status", action="store_true", help="show where each cell stands")
    instead.add_argument("--dry-run", action="store_true", help="show that, and the commands that would run")
    instead.add_argument("--check", action="store_true", help="check every cell's config, weights and data")
    instead.add_argument("--copy-to", metavar="FILE", help="write a copy of the study to edit")

    add_resources(verb)
    where = verb.add_argument_group("where cells run", conflict_handler="resolve")
    where.add_argument("--slurm", action="store_true", help="as jobs, with the Slurm options above")
    where.add_argument("--detach", action="store_true", help="return once the jobs are queued")
    for flag, meaning in (
        ("--gpus", f"processes for each cell (this machine's GPUs, shared among --jobs; {Resources.gpus} on Slurm)"),
        ("--jobs", "cells at a time (as many as the GPUs hold; all on Slurm)"),
    ):
        where.add_argument(flag, type=at_least(1), metavar="N", help=meaning)
    where.add_argument("--log-dir", default=Resources.log_dir, help=SUPPRESS)


def sweep(args: Namespace) -> None:
    from mmext.study.sweep import driver
    from mmext.study.sweep.plan import find_study, read_study
    from mmext.study.sweep.state import survey

    if args.copy_to:
        return _copy(find_study(args.study), Path(args.copy_to))
    resources = replace(picked(Resources, args), gpus=args.gpus or Resources.gpus)
    if resources.log_dir != Resources.log_dir:
        raise UserError("A sweep takes no --log-dir: each cell's output goes to its own folder.")
    if not args.slurm and (args.detach or resources != Resources(gpus=resources.gpus, sbatch_arg=[])):
        raise UserError("Slurm's options and --detach need --slurm. Without it, the cells would run on this machine.")
    options = driver.Options(resources if args.slurm else None, args.gpus, args.jobs, args.changed, args.detach)
    study = read_study(args.study, args.work_dir)
    cells = study.select(args.only, args.skip)
    if args.status:
        print(driver.status(study, survey(cells)))
    elif args.dry_run:
        print(driver.dry_run(study, cells, options), *filter(None, [study.note]), sep="\n\n")
    elif args.check:
        driver.check_only(study, cells, options)
    else:
        driver.sweep(study, cells, options)


def _copy(source: Path, target: Path) -> None:
    try:
        with target.open("xb") as file:
            file.write(source.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot create {target}: {error.strerror}. Choose another name.") from error
    print(f"Wrote {target}. Its paths start from its own folder.")
