"""Scores quoted from papers and model zoos, and whether a measured row may be held against one."""

import csv
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mmext.study.leaderboard.boards import HEADS, Board, Row
from mmext.study.leaderboard.protocol import shown

# For each data set: what the table calls it, and the images that its published scores are trained and scored on.
_DATASETS = {
    "ADE20K": ("ADE20K", 20_210, 2000),
    "Cityscapes": ("Cityscapes", 2975, 500),
    "COCO": ("COCO", 118_287, 5000),
    "VOC": ("VOC07+12", 16_551, 4952),
}
_SIZES = {"tiny": "t", "small": "s", "base": "b", "xlarge": "xl", "large": "l", "mscn_r": "resnet"}


@dataclass
class Quote:
    """One published model. `lines` has its line of published.csv for each score."""

    lines: dict[str, dict[str, str]]

    def __getitem__(self, column: str) -> str:
        return next(iter(self.lines.values()))[column]

    def number(self, column: str) -> float | None:
        return float(self[column]) if self[column] else None

    def score(self, metric: str) -> float | None:
        return float(self.lines[metric]["value"]) if metric in self.lines else None

    @property
    def source(self) -> str:
        first, *others = dict.fromkeys(line["source"] for line in self.lines.values())
        return "; ".join([first, *(other.removeprefix(_origin(first)).strip() for other in others)])


@dataclass
class Beside:
    """The published counterpart of a measured row. Only one with no `differences` has a gap."""

    quote: Quote
    score: float
    source: str
    differences: list[str]
    gap: float | None

    @property
    def unlike(self) -> str:
        return f"differs in {', '.join(self.differences)}" if self.quote["test"] else "its recipe is not on record"


@cache
def published() -> dict[tuple[str, str], list[Quote]]:
    """Return the quotes by data set and head, the commonest first."""
    models: dict[tuple[str, ...], Quote] = {}
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        for line in csv.DictReader(file):
            model = (line[column] for column in ("dataset", "head", "backbone", "pretraining", "schedule", "input"))
            models.setdefault((*model, _origin(line["source"])), Quote({})).lines[line["metric"]] = line
    tasks = defaultdict(list)
    for quote in models.values():
        tasks[quote["dataset"], quote["head"]].append(quote)
    return dict(sorted(tasks.items(), key=lambda task: -len(task[1])))


def published_task(board: Board) -> tuple[str, str] | None:
    """Return the key in `published()` of the board's data set and head."""
    run = board.first
    if run.generated_data or run.dataset not in _DATASETS:
        return None
    task = _DATASETS[run.dataset][0], HEADS.get(run.head, run.head)
    return task if task in published() else None


def beside(board: Board, row: Row) -> Beside | None:
    """Find the published score of this backbone and pretraining data whose protocol is nearest."""
    if not (task := published_task(board)):
        return None
    metric, name = row.first.metric, _plain_name(row.first.backbone)
    if metric == "mIoU":
        metric += "_ms" if str(board.protocol.get("test_mode")).endswith("+tta") else "_ss"
    found = []
    for quote in published()[task]:
        if metric in quote.lines and (_plain_name(quote["backbone"]), quote["pretraining"]) == (name, row.pretraining):
            line = quote.lines[metric]
            score, differences = float(line["value"]), _differences(board, row, line)
            gap = None if differences else row.score.mean - score
            source = re.sub(r" \((size|params):.*", "", line["source"])
            found.append(Beside(quote, score, source, differences, gap))
    return min(found, key=lambda one: (not one.quote["test"], len(one.differences)), default=None)


def _differences(board: Board, row: Row, line: dict[str, str]) -> list[str]:
    if not line["test"]:
        return ["recipe"]
    get, (_, train_size, eval_size) = board.protocol.get, _DATASETS[row.first.dataset]
    stride = get("test_settings.stride") or [""]
    test = f"{str(get('test_mode')).removesuffix('+tta')} {stride[0] if isinstance(stride, tuple) else ''}".strip()
    scales = [get("test_scale"), *row.first.test_recipe.values()]  # an augmented test has it among others
    if line["steps"]:
        long_enough = get("steps") == int(line["steps"])
    else:
        seen = (get("steps") or 0) * (get("global_batch") or 0)
        long_enough = _near(seen, int(line["epochs"]) * (get("train_size") or 0), 0.001)
    same = {
        "data": get("eval_size") == eval_size and _near(get("train_size"), train_size, 0.02),  # less empty images
        "schedule": long_enough and get("train_cfg.max_iters") in (None, get("steps")),
        "batch": line["batch"] in ("", str(get("global_batch"))),
        "batch norm": get("bn_batch") in (None, get("global_batch")) and not get("micro_batch"),
        "optimiser": get("optim_wrapper.optimizer.type") == line["optimiser"],
        "input": shown(get("input_size")) == line["input"] or line["head"] != "UperNet",
        "test": test == line["test"] and tuple(map(int, line["test_scale"].split("x"))) in scales,
        # Papers count RepLKNet with merged kernels and no auxiliary head, which is up to 3% less.
        "model size": not line["params_m"] or _near(row.millions_of_parameters, float(line["params_m"]), 0.035),
    }
    return [name for name, holds in same.items() if not holds]


def _near(value: float | None, target: float, share: float) -> bool:
    return bool(value and abs(value - target) <= share * target)


def _origin(source: str) -> str:
    return re.split(r" Table| \(", source)[0]


@cache
def _plain_name(backbone: str) -> str:
    """Spell convnext_tiny, timm/convnext_tiny.fb_in1k and ConvNeXt-T alike."""
    name = re.sub(r"^timm/|\..*|_patch4_window\d+_\d+", "", backbone.lower())
    return re.sub(r"[\W_]", "", re.sub("|".join(_SIZES), lambda size: _SIZES[size[0]], name))
