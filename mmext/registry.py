"""The `mmext.` scope. mmengine imports this file when it meets a type such as `mmext.RepLKNet`."""

from mmengine import registry as root
from mmengine.registry import Registry


def _child(parent: Registry, *packages: str) -> Registry:
    return Registry(parent.name, parent=parent, scope="mmext", locations=[f"mmext.{p}" for p in packages])


MODELS = _child(root.MODELS, "backbones", "heads", "pretraining")
DATASETS = _child(root.DATASETS, "data")
TRANSFORMS = _child(root.TRANSFORMS, "data", "transforms", "pretraining")
DATA_SAMPLERS = _child(root.DATA_SAMPLERS, "data")
METRICS = _child(root.METRICS, "evaluation")
LOOPS = _child(root.LOOPS, "engine.loops")
HOOKS = _child(root.HOOKS, "engine.hooks")
OPTIMIZERS = _child(root.OPTIMIZERS, "engine.optimisation")
OPTIM_WRAPPERS = _child(root.OPTIM_WRAPPERS, "engine.optimisation")
OPTIM_WRAPPER_CONSTRUCTORS = _child(root.OPTIM_WRAPPER_CONSTRUCTORS, "engine.optimisation")
PARAM_SCHEDULERS = _child(root.PARAM_SCHEDULERS, "engine.optimisation")
