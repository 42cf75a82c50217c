"""The paper's ablation ladder, as edits to the full method's config."""

from typing import Any

from mmext.errors import UserError

_VIEWS, _CROPS = "model.data_preprocessor", "train_dataloader.dataset.pipeline.0"
# What each rung adds, and the settings that take it away again.
RUNGS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("high-pass filter", {f"{_VIEWS}.high_pass": False}),
    ("focal masks", {f"{_VIEWS}.masks.focal_probability": 0.0}),
    ("a crop for each branch", {f"{_CROPS}.independent": False}),
    ("noise fill", {f"{_VIEWS}.masks.noise_std": 0.0}),
    ("channel-wise masks", {f"{_VIEWS}.masks.channelwise_probability": 0.0}),
    ("colour jitter and grey", {f"{_VIEWS}.jitter_probability": 0.0, f"{_VIEWS}.grey_probability": 0.0}),
    ("blur", {f"{_VIEWS}.blur_probabilities": (0.0, 0.0)}),
    ("asymmetry", {f"{_VIEWS}.blur_probabilities": (0.5, 0.5)}),
    ("multimask", {f"{_CROPS}.count": 2}),
)


def rung(number: int) -> dict[str, Any]:
    """Return the `--cfg-options` for a rung: 0 is two grid masks on one crop, and 9 has everything."""
    if not 0 <= number <= len(RUNGS):
        raise UserError(f"The ladder's rungs are 0 to {len(RUNGS)}, not {number}.")
    settings: dict[str, Any] = {f"{_VIEWS}.masks.grid_ratio": 0.3}  # the design study's; the full method uses 0.15
    for _, removal in reversed(RUNGS[number:]):
        settings |= removal
    return settings


def use_rung(cfg: Any, number: int) -> None:
    for key, value in rung(number).items():
        *path, name = key.split(".")
        node = cfg
        for step in path:
            node = node[int(step) if step.isdigit() else step]
        node[name] = value
