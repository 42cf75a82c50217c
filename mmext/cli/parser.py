"""The verbs and their flags."""

import argparse
from typing import Any

import mmext
from mmext.cli import check, leaderboard, models, sweep, verbs
from mmext.cli.options import (
    add_backbone_and_seed,
    add_config,
    add_json,
    add_resources,
    add_run,
    add_training,
    at_least,
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mmext", description="Benchmark vision backbones on dense prediction.")
    parser.add_argument("--version", action="version", version=mmext.__version__)
    subparsers = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def add(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        verb = subparsers.add_parser(name, help=summary, description=summary)
        verb.set_defaults(run=run)
        return verb

    demo = add("demo", verbs.demo, "train and score narrow models on generated data, offline")
    demo.add_argument("--work-dir", metavar="DIR", default="work_dirs/demo")

    train = add("train", verbs.train, "train, evaluate at the end, and write result.json")
    add_training(train)

    test = add("test", verbs.test, "evaluate a checkpoint; write result.json and the predictions")
    add_run(test)
    test.add_argument("checkpoint")
    test.add_argument("--tta", action="store_true", help="test at six scales, each also flipped")
    test.add_argument("--show-dir", metavar="DIR", help="save the predictions drawn over their images")

    score = add("score", verbs.score, "score saved predictions against the labels")
    add_config(score)
    score.add_argument("predictions", help="a COCO results file, or a folder of VOC devkit files or of PNGs")
    add_json(score)

    submit = add("submit", verbs.submit, "queue a training job on Slurm that requeues itself until it is done")
    add_resources(submit)
    submit.add_argument("train_arguments", nargs=argparse.REMAINDER, metavar="CONFIG ...", help="as for train")
    submit.set_defaults(train_parser=train)

    probe = add("probe", verbs.probe, "score a backbone's frozen features by kNN and a linear probe")
    add_config(probe, needs_data_root="a folder with train/<class>/ and val/<class>/")
    probe.add_argument("checkpoint", help="any weights that --pretrained takes; none for an untrained encoder")
    add_backbone_and_seed(probe)
    add_json(probe)

    views = add("views", verbs.views, "draw the views that pretraining makes of an image")
    add_config(views)
    views.add_argument("image")
    views.add_argument("--out", metavar="FILE", default="views.png")
    views.add_argument("--draws", type=at_least(1), metavar="N", default=6)
    add_backbone_and_seed(views)

    for group in (check, sweep, leaderboard, models):
        group.add_verbs(add)
    add("list", verbs.list_shipped, "show the shipped configs, backbones and studies")
    return parser
