"""Build a config's model outside a run: with no data set, work directory or log."""

from typing import Any

from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import MODELS, init_default_scope

from mmext.backbones import InputSpec
from mmext.checkpoints import Checkpoint, load_model
from mmext.data.sampler import seed_host_generators
from mmext.errors import UserError
from mmext.heads.preprocessors import BackboneInput


def untrained_model(cfg: Config) -> Any:
    """Return the model in eval mode on the CPU, with seeded random weights and nothing downloaded."""
    if cfg.task == "pretraining":
        raise UserError(
            f"{cfg.filename} is a pretraining config. Use a segmentation or detection one, such as "
            "upernet_mscn_r50_ade20k; pretrained weights go to its --pretrained."
        )
    init_default_scope(cfg.default_scope)
    seed_host_generators(cfg.randomness.seed)
    try:
        return MODELS.build(cfg.model).eval()
    except TypeError as error:
        raise UserError(f"Cannot build the config's model: {error}") from error


def pretrained_model(cfg: Config) -> Any:
    """Return the model as training would start it: only the backbone has learnt anything."""
    model, logger = untrained_model(cfg), MMLogger.get_current_instance()
    level = logger.level
    logger.setLevel("WARNING")  # with no log file, mmengine prints a paragraph for each parameter
    try:
        model.init_weights()
    finally:
        logger.setLevel(level)
    return model


def trained_model(cfg: Config, checkpoint: Checkpoint) -> Any:
    model = untrained_model(cfg)
    load_model(model, checkpoint)
    if "input" in checkpoint.facts and isinstance(model.data_preprocessor, BackboneInput):
        model.data_preprocessor.restore(InputSpec(**checkpoint.facts["input"]))
    return model


def input_stage(model: Any) -> BackboneInput:
    if not isinstance(model.data_preprocessor, BackboneInput):
        raise UserError("Set model.data_preprocessor.type to mmext.SegPreprocessor or mmext.DetPreprocessor.")
    return model.data_preprocessor
