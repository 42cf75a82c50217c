"""What each verb calls, and what it prints."""

import json
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from mmext.cli.leaderboard import show_leaderboard
from mmext.cli.options import picked
from mmext.engine import submission
from mmext.engine.flags import Flags
from mmext.engine.signals import deferred_stops
from mmext.files import shipped_backbones, shipped_configs, shipped_studies


def _rounded(metrics: Mapping[str, float | None]) -> str:
    return "  ".join(f"{name} {'n/a' if value is None else f'{value:.2f}'}" for name, value in metrics.items())


def _report(path: Path | None) -> None:
    if path:
        record = json.loads(path.read_bytes())
        print(f"\n{record['backbone']} + {record['head']} on {record['dataset']}")
        print(_rounded(record["metrics"]) or "No labels to score against.")
        if record["checkpoint"]:
            print(f"Checkpoint: {record['checkpoint']['path']}")
        if record["predictions"]:
            print(f"Predictions: {path.parent / record['predictions']}")
        print(f"Record: {path}")


def demo(args: Namespace) -> None:
    from mmext.study.demo import run_demo

    records = []
    for path in run_demo(Path(args.work_dir)):
        _report(path)
        print(f"Overlays: {path.parent / 'overlays'}\n")
        records.append(path)
    show_leaderboard(records, Path(args.work_dir))


def train(args: Namespace) -> None:
    with deferred_stops():  # before the imports, which take seconds
        from mmext.engine import training

        _report(training.train(picked(Flags, args)))


def test(args: Namespace) -> None:
    from mmext.engine import testing

    _report(testing.evaluate(picked(Flags, args), args.checkpoint))


def score(args: Namespace) -> None:
    from mmext.engine import scoring

    metrics = scoring.score(picked(Flags, args), args.predictions).metrics
    print(json.dumps(metrics) if args.json else _rounded(metrics))


def submit(args: Namespace) -> None:
    flags = picked(Flags, args.train_parser.parse_args(args.train_arguments))
    print("Checking the config, weights and data", flush=True)
    from mmext.engine import training

    training.check_submission(flags, args.gpus)
    job = submission.submit(picked(submission.Resources, args), args.train_arguments)
    print(f"Submitted job {job}. Its output goes to {Path(args.log_dir, job)}.log")


def probe(args: Namespace) -> None:
    from mmext.engine import pretraining

    metrics = pretraining.probe(picked(Flags, args), args.checkpoint)
    print(json.dumps(metrics) if args.json else _rounded(metrics))


def views(args: Namespace) -> None:
    from mmext.engine import pretraining
    from mmext.study.paths import claim

    claim(Path(args.out))
    pretraining.draw_views(picked(Flags, args), args.image, Path(args.out), args.draws)
    print(f"Views: {args.out}")


def list_shipped(_args: Namespace) -> None:
    print("Configs", *shipped_configs(), sep="\n  ")
    print("\nBackbones, for --backbone", *shipped_backbones(), "timm/<model>", sep="\n  ")
    print("\nStudies, for sweep", *shipped_studies(), sep="\n  ")
