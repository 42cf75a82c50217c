"""Load weights completely or not at all."""

from collections.abc import Collection, Iterable

from torch import Tensor, nn

from mmext.checkpoints.layouts import describe
from mmext.checkpoints.reading import Checkpoint, StateDict
from mmext.errors import UserError, some


def load_backbone(backbone: nn.Module, state: StateDict, checkpoint: Checkpoint, optional: Collection[str] = ()) -> int:
    """Load `state`, which is `checkpoint` under `backbone`'s keys, and return how many tensors it supplied.

    A classifier beside the backbone is passed over. Spare tensors inside one of its modules are refused:
    they mean a deeper or different model, such as ConvNeXt-S offered to ConvNeXt-T.
    Modules named in `optional` may be absent on either side.
    """
    own = backbone.state_dict()
    roots = {key.partition(".")[0] for key in own}
    excused = tuple(f"{name}." for name in optional)
    inside = (key for key in state if key.partition(".")[0] in roots and not key.startswith(excused))
    wanted = {key: tensor for key, tensor in own.items() if key in state or not key.startswith(excused)}
    cure = "Give --pretrained the weights of this variant, or choose theirs with --backbone."
    fitted = _fit(wanted, state, inside, checkpoint, f"this {type(backbone).__name__}", cure)
    backbone.load_state_dict(own | fitted)
    return len(fitted)


def load_model(model: nn.Module, checkpoint: Checkpoint) -> None:
    """Load a trained model: every tensor on either side must find its partner."""
    state = {key.removeprefix("module."): tensor for key, tensor in checkpoint.state.items()}
    own = model.state_dict()
    cure = "Use the config it was trained with. A backbone's own weights go to `train --pretrained`."
    fitted = _fit(own, state, state, checkpoint, "this config's model", cure)
    model.load_state_dict(own | fitted)


def _fit(
    own: StateDict, state: StateDict, must_use: Iterable[str], checkpoint: Checkpoint, target: str, cure: str
) -> StateDict:
    shared = [key for key in own if key in state]
    problems = {
        # Files from before torch 0.4.1 have no batch counters, and nothing here reads them.
        "missing": [key for key in own if key not in state and not key.endswith("num_batches_tracked")],
        "misshapen": [
            f"{key} is {list(state[key].shape)}, not {list(own[key].shape)}"
            for key in shared
            if _sides(state[key]) != _sides(own[key])
        ],
        "left over": [key for key in must_use if key not in own],
    }
    lines = [f"  {len(keys)} {kind}: {some(keys, 2)}" for kind, keys in problems.items() if keys]
    if lines:
        opening = f"{checkpoint.source} does not fit {target}. It seems to be {describe(checkpoint.state)}."
        raise UserError("\n".join([opening, *lines, cure]))
    if broken := [key for key in shared if not state[key].isfinite().all()]:
        raise UserError(f"{checkpoint.source} holds NaN or infinity in {some(broken)}. Use another file.")
    return {key: state[key].reshape(own[key].shape) for key in shared}


def _sides(tensor: Tensor) -> list[int]:
    """The shape less trailing ones: libraries store a Linear as a 1x1 convolution, and the reverse."""
    sides = list(tensor.shape)
    while sides and sides[-1] == 1:
        sides.pop()
    return sides
