"""Turn a backbone or a segmentor into an ONNX graph, and check the graph in onnxruntime."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.engine.definition import strip_fast_paths
from mmext.errors import Stop, UserError
from mmext.study.loading import input_stage

# Widths and heights. The first is traced; the others differ from it in shape and in what divides them.
_TRIAL_SIZES = ((320, 256), (131, 193), (358, 90))
_TOLERANCE = 1e-3  # rounding leaves about 1e-6, and a wrong operator about 1


def require_onnx() -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UserError(f"ONNX export needs {', '.join(missing)}. Install mmext with its extra: 'mmext[export]'.")


class Graph(nn.Module):
    """From RGB values of 0 to 255 to a backbone's maps, or to a segmentor's logits at the image's size."""

    def __init__(self, model: Any, backbone_only: bool) -> None:
        super().__init__()
        self.input_stage, self.backbone = input_stage(model), model.backbone
        self.neck = model.neck if model.with_neck and not backbone_only else nn.Identity()
        self.head = None if backbone_only else model.decode_head

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.backbone(self.input_stage.normalise(images))
        if self.head is None:
            return {f"map{index}": x for index, x in enumerate(maps)}
        logits = self.head(self.neck(maps))
        return {
            "logits": F.interpolate(logits, images.shape[2:], mode="bilinear", align_corners=self.head.align_corners)
        }


class _PoolingByMatrices(nn.Module):
    """`nn.AdaptiveAvgPool2d` for maps of any size, which ONNX has no operator for."""

    def __init__(self, output_size: Any) -> None:
        super().__init__()
        self.cells: Sequence[int] = (output_size, output_size) if isinstance(output_size, int) else output_size

    def forward(self, x: Tensor) -> Tensor:
        return _averaging(self.cells[0], x.shape[2]) @ x @ _averaging(self.cells[1], x.shape[3]).T


def _averaging(cells: int, length: int) -> Tensor:
    """Return the matrix whose row i averages the pixels that overlap the i-th of `cells` equal parts."""
    cell, pixel = torch.arange(cells)[:, None], torch.arange(length)
    overlaps = (((pixel + 1) * cells > cell * length) & (pixel * cells < (cell + 1) * length)).float()
    return overlaps / overlaps.sum(1, keepdim=True)


def checked_onnx(
    graph: Graph, size: Sequence[int] | None, metadata: dict[str, str]
) -> tuple[bytes, dict[tuple[int, int], float]]:
    """Return the file's content, and its relative error at each size tried. `graph` loses its fast paths."""
    import onnxruntime

    if not size and any(hasattr(part, "window_size") and hasattr(part, "shift_size") for part in graph.modules()):
        raise UserError("Shifted windows, as in Swin, go into ONNX at one size only. Give it as --size WIDTHxHEIGHT.")
    generator = torch.Generator().manual_seed(0)
    trials = {
        (width, height): 255 * torch.rand(1, 3, height, width, generator=generator)
        for width, height in ([size] if size else _TRIAL_SIZES)
    }
    expected = {key: graph(images) for key, images in trials.items()}
    cure = "" if size else " It may work at one size, given as --size WIDTHxHEIGHT."
    try:
        first = next(iter(trials))
        content = _converted(graph, trials[first], list(expected[first]), not size, metadata)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        actual = {key: session.run(None, {"images": images.numpy()}) for key, images in trials.items()}
    except Exception as error:  # the exporter's and the runtime's errors share no base class
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Stop(f"This model does not convert to ONNX: {reason}\nNothing was written.{cure}") from error
    errors = {key: max(map(_relative_error, actual[key], expected[key].values())) for key in trials}
    for (width, height), deviation in errors.items():
        if deviation > _TOLERANCE:
            raise Stop(f"The ONNX graph is off by {deviation:.1e} at {width}x{height}. Nothing was written.{cure}")
    return content, errors


def _relative_error(actual: Any, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return torch.inf
    error = torch.dist(torch.from_numpy(actual).double(), expected.double()) / expected.double().norm()
    return float(error.nan_to_num(torch.inf))


def _converted(graph: Graph, images: Tensor, outputs: list[str], free: bool, metadata: dict[str, str]) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    from mmext.compat.onnx_export import TRANSLATIONS, quiet_exporter

    strip_fast_paths(graph)
    for name, module in list(graph.named_modules()):
        if type(module) is nn.AdaptiveAvgPool2d:
            graph.set_submodule(name, _PoolingByMatrices(module.output_size).eval())
    with quiet_exporter():
        program: Any = torch.onnx.export(
            graph,
            (images,),
            input_names=["images"],
            output_names=outputs,
            dynamic_shapes=({2: "height", 3: "width"},) if free else None,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with the paths of this machine
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()
