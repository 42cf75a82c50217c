"""Hide the warnings that our dependencies raise on every run, and that a user cannot act on."""

import warnings

_MESSAGES = (
    "``build_loss`` would be deprecated",
    "Default ``avg_non_ignore`` is False",  # the published recipes leave it so
    "For binary segmentation, we suggest",
    "When align_corners=True, the output would more aligned",
    "To copy construct from a tensor",
    "indexing with dtype torch.uint8",
    "The shape of value will convert from",
    "torch.meshgrid: in an upcoming release",
    "Detected call of `scheduler.step",  # after resuming, or a skipped first step
    "Grad strides do not match bucket view strides",  # of 1x1 kernels, where both layouts are the same bytes
)


def silence_dependencies() -> None:
    for category in (FutureWarning, DeprecationWarning):
        warnings.filterwarnings("ignore", category=category)
    for message in _MESSAGES:
        warnings.filterwarnings("ignore", message=message)
