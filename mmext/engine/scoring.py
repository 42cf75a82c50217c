"""`mmext score`: evaluate saved predictions. It imports no model, which would take longer than the scoring."""

from pathlib import Path

from mmengine.registry import DATASETS, METRICS

from mmext.engine.config import configure_testing, read_config
from mmext.engine.flags import Flags
from mmext.errors import UserError
from mmext.evaluation import SavedPredictionsMetric, Scores


def score(flags: Flags, predictions: str) -> Scores:
    cfg = read_config(flags.config)
    configure_testing(cfg, flags)
    metric = METRICS.build(cfg.test_evaluator) if isinstance(cfg.get("test_evaluator"), dict) else None
    if not isinstance(metric, SavedPredictionsMetric):
        raise UserError(f"{flags.config} has no test_evaluator of mmext's, so there is nothing to score with.")
    dataset = DATASETS.build({**cfg.test_dataloader.dataset, "pipeline": [], "needs_images": False})
    if not dataset.labelled:
        raise UserError(f"The labels of {dataset.name}'s {dataset.split} are withheld. Submit to its server.")
    metric.bind(dataset, Path(cfg.work_dir))
    return metric.score(Path(predictions))
