"""`mmext check`: find on a CPU, and all at once, what would stop a run or spoil its score."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.logging import MMLogger
from mmengine.registry import DATASETS, EVALUATOR, HOOKS, MODELS, DefaultScope

from mmext.checkpoints import load_model, read_checkpoint
from mmext.data.base import Split, refuse_if_any
from mmext.data.coco import CocoJson
from mmext.data.survey import Survey, evenly_spread, survey
from mmext.engine import check_report, work_dir
from mmext.engine.config import configure, configure_training, datasets_of, read_config
from mmext.engine.flags import Flags
from mmext.engine.footprint import backbones_in
from mmext.engine.hooks.batch import GlobalBatchHook
from mmext.engine.loops import introduce
from mmext.engine.overrides import apply_overrides
from mmext.engine.rehearsal import rehearse
from mmext.errors import UserError, some
from mmext.evaluation import SavedPredictionsMetric

# A bad training file shows within the first pass anyway, and a faulty export shows in any few.
QUICK_TRAINING_IMAGES = 200


def check(flags: Flags, processes: int = 1, quick: bool = False) -> list[str]:
    """Return what is wrong with the run that `flags` describe, on `processes` processes.

    `quick` reads a sample of the training split and all of the validation split, and prints and writes nothing.
    """
    checker = _Checker(flags, processes, quick)
    with _silent_log():
        checker.run()
    return list(dict.fromkeys(checker.problems))


def require_sound_data(runner: Any, resumed: bool) -> None:
    """The quick check, on the data sets that `runner` has loaded. Its loops see to the config and the weights."""
    datasets = [] if resumed or runner.cfg.task == "pretraining" else [runner.train_dataloader.dataset.source]
    datasets += [runner.val_dataloader.dataset] if runner.val_loop else []
    splits = [split for dataset in datasets for split in _splits_in(dataset)]
    for metric in runner.val_evaluator.metrics if runner.val_loop else ():
        _require_scorable(metric)
    refuse_if_any(_leaks(splits) + [problem for split in splits for problem in _surveyed(split, quick=True).problems])


def _splits_in(dataset: Any) -> list[Split]:
    if isinstance(dataset, Split):
        return [dataset]
    inner = getattr(dataset, "datasets", [dataset.dataset] if hasattr(dataset, "dataset") else [])
    return [split for one in inner for split in _splits_in(one)]


def _surveyed(split: Split, quick: bool) -> Survey:
    """All of a validation split costs a sliver of one evaluation, and that may be days away."""
    count = QUICK_TRAINING_IMAGES if quick and not split.test_mode else len(split)
    found = survey(split, evenly_spread(len(split), count), progress=not quick)
    if split.test_mode and split.labelled and not (found.problems or split.problems or found.has_labels):
        found.problems.append(f"{split.name}: split {split.split} has nothing labelled, so it would have no score.")
    if split.METRIC and not (split.test_mode or split.labelled):
        raise UserError(f"{split.name}: split {split.split} has no labels to train on. Name another split.")
    return found


def _leaks(splits: Sequence[Split]) -> list[str]:
    """A score on training images is too high. Names such as val and trainval show that it is meant."""
    return [
        f"{scored.name}: {len(shared)} of the {len(scored)} images of split {scored.split} are also in the training "
        f"split {trained.split}: {some(sorted(shared))}. Keep each in one split, and see that the data set's paths "
        "hold {split}. To score training images on purpose, give both splits one name."
        for trained, scored in product(splits, splits)
        if scored.test_mode and not trained.test_mode and Path(scored.split).name not in trained.split
        if (shared := trained.image_paths() & scored.image_paths())
    ]


def _require_scorable(metric: Any) -> None:
    dataset = getattr(metric, "dataset", None)
    if getattr(metric, "masks", False) and isinstance(dataset, CocoJson):
        dataset.require_masks()


@contextmanager
def _silent_log() -> Iterator[None]:
    logger = MMLogger.get_current_instance()
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


class _Checker:
    """Each part notes its own problems, and runs unless it needs a part that failed."""

    def __init__(self, flags: Flags, processes: int, quick: bool) -> None:
        self.flags, self.processes, self.quick = flags, processes, quick
        self.problems: list[str] = []
        self.cfg: Any = None
        self.model: Any = None
        self.batch_is_shared = False
        self.datasets: list[tuple[dict[str, Any], Any]] = []  # those that could be read, with their configs
        self.samples: list[Any] = []  # through the training pipeline

    @property
    def folder(self) -> Path:
        return Path(self.cfg.work_dir, "check")

    def say(self, *lines: str) -> None:
        if lines and not self.quick:
            print(*lines, sep="\n", flush=True)

    @contextmanager
    def noting(self, attempt: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.problems.append(str(error))
        except Exception as error:  # a config can name any code, with any arguments
            self.problems.append(f"Cannot {attempt}: {type(error).__name__}: {error}. Correct the config.")

    def run(self) -> None:
        self.say(*check_report.environment_lines())
        with self.noting("apply the flags"):
            self.cfg = self._config()
        if self.cfg is None:
            return
        self.say(*check_report.config_lines(self.cfg, self.processes))
        with DefaultScope.overwrite_default_scope(self.cfg.get("default_scope")):
            with self.noting("build the model"):
                self.model = MODELS.build(self.cfg.model)
            if self.model is not None:
                self.say(*check_report.operator_lines(self.model))
                with self.noting("load the weights"):
                    self._weights()
            self._hooks()
            self._data()
            if self.model is not None and self.batch_is_shared:
                with self.noting("build the training loop, optimiser or schedule"):
                    rehearse(self.cfg, self.model, self.processes, self.datasets)
            if self.model is not None and self.samples and not (self.quick or self.problems):
                self._trial()

    def _config(self) -> Config:
        cfg = read_config(self.flags.config)
        with self.noting("apply the flags"):
            configure_training(cfg, self.flags, self.processes)
            self.batch_is_shared = True
            return cfg
        cfg = read_config(self.flags.config)  # what the other parts need of it, whatever the batch
        configure(cfg, self.flags)
        with self.noting("apply the flags"):
            apply_overrides(cfg, self.flags.cfg_options)
        return cfg

    def _weights(self) -> None:
        resume, folder = self.flags.resume or self.cfg.get("resume"), Path(self.cfg.work_dir)
        if resume is True and work_dir.holds_training(folder):
            self.say(f"Weights: the run continues from its checkpoints in {folder}")
        elif whole_model := (resume if isinstance(resume, str) else self.cfg.get("load_from")):
            load_model(self.model, read_checkpoint(whole_model))
            self.say(f"Weights: all of the model's, from {whole_model}")
        else:
            parts = backbones_in(self.model)
            for part in parts:
                if part.init_cfg:
                    part.init_weights()
            self.say(*check_report.weight_lines(parts))
        if work_dir.holds_training(folder) and not resume:
            self.say(f"Note: {folder} holds a run, so train needs --resume or another --work-dir.")

    def _hooks(self) -> None:
        cfg = self.cfg
        for settings in (*cfg.default_hooks.values(), *(cfg.get("custom_hooks") or ())):
            with self.noting("build a hook"):
                if not (settings and "type" in settings):
                    continue
                hook = HOOKS.build({key: value for key, value in settings.items() if key != "priority"})
                if isinstance(hook, GlobalBatchHook) and self.batch_is_shared:
                    hook.before_train(self._as_one_process())

    def _as_one_process(self) -> Any:
        """Stand in for the runner. GPUs share their batch norms, so to the batch's rules they are one process."""
        return SimpleNamespace(
            cfg=self.cfg,
            model=torch.nn.Module() if self.model is None else self.model,
            visualizer=SimpleNamespace(),
            train_dataloader=SimpleNamespace(batch_size=self.cfg.train_dataloader.batch_size * self.processes),
            optim_wrapper=SimpleNamespace(_accumulative_counts=self.cfg.optim_wrapper.get("accumulative_counts", 1)),
        )

    def _data(self) -> None:
        seen, surveys = [], []
        for stage in ("train", "val") if self.quick else ("train", "val", "test"):
            loader = f"{stage}_dataloader"
            for settings in datasets_of(Config({loader: self.cfg.get(loader)})):
                if settings not in seen:
                    seen.append(settings)
                    with self.noting(f"read {loader}.dataset"):
                        surveys += self._split(settings, stage)
        self.problems += _leaks([split for split, _ in surveys])
        if surveys and not self.quick:
            self.say(*check_report.frequency_lines(surveys))
            self.say(*check_report.save_sheet(surveys, self.folder))

    def _split(self, settings: dict[str, Any], stage: str) -> list[tuple[Split, Survey]]:
        kind = DATASETS.get(settings["type"]) if isinstance(settings["type"], str) else settings["type"]
        ours = isinstance(kind, type) and issubclass(kind, Split)
        dataset = DATASETS.build({**settings, "lazy_init": True} if ours else settings)
        with self.noting("count the classes"):
            introduce(dataset, self._as_one_process())
        if not ours:
            self.say(f"Data: {settings['type']} is not one of mmext's readers, so its files were not read")
            self.datasets.append((settings, dataset))
            return []
        try:
            dataset.read_past_problems()
        except UserError:
            if dataset.problems:  # they are why nothing is left
                return []
            raise
        finally:
            self.problems += dataset.problems
        self.datasets.append((settings, dataset))
        with self.noting("build the evaluator"):
            self._evaluator(dataset, self.cfg.get(f"{stage}_evaluator"))
        found = _surveyed(dataset, self.quick)
        skips = self.cfg.task == "pretraining" and found.sound  # it stands other images in, and counts them
        self.say(*check_report.split_lines(dataset, found), *(f"  Would skip: {p}" for p in found.problems if skips))
        self.problems += [] if skips else found.problems
        if found.sound:
            with self.noting(f"run the {stage} pipeline"):
                sample = dataset[found.sound[0]]
                self.samples += [sample] * (stage == "train" and self.cfg.task != "pretraining")
        return [(dataset, found)]

    def _evaluator(self, dataset: Split, settings: Any) -> None:
        if not settings:
            return
        whole = settings if "metrics" in settings else {"metrics": settings}
        for metric in EVALUATOR.build({"type": "Evaluator", **whole}).metrics:
            if isinstance(metric, SavedPredictionsMetric):
                metric.bind(dataset, self.folder)
                _require_scorable(metric)

    def _trial(self) -> None:
        """Compute one image's loss, which shows a missing operator or a head that does not fit."""
        try:
            with torch.no_grad():
                model = self.model.eval()
                model(**model.data_preprocessor(pseudo_collate(self.samples[:1]), True), mode="loss")
        except UserError as error:
            self.problems.append(str(error))
        except Exception as error:  # no proof of a fault: a user's backbone may run on GPUs alone
            self.say(f"Note: the model did not run on this CPU: {type(error).__name__}: {error}")
