"""RoIAlign as one weighted sum of pixel rows, for all levels of a pyramid at once."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def pyramid_roi_align(
    maps: Sequence[Tensor], scales: Sequence[float], rois: Tensor, levels: Tensor, size: Sequence[int]
) -> Tensor:
    """Pool each of the (R, 5) `rois` from its level, as `roi_align(aligned=True, sampling_ratio=0)` would.

    A bin is a weighted sum of a few pixels, which is what `embedding_bag` computes: vectorised over the
    channels, on all cores, and with a repeatable gradient.
    """
    pixels = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in maps])
    heights, widths = torch.tensor([level.shape[2:] for level in maps], device=rois.device).T
    areas = len(maps[0]) * heights * widths
    height, width = heights[levels], widths[levels]
    origins = (areas.cumsum(0) - areas)[levels] + rois[:, 0].long() * height * width
    left, top, right, bottom = (rois[:, 1:].detach() * rois.new_tensor(scales)[levels, None] - 0.5).T
    first_row, rows, row_weights = _axis(top, bottom, height, size[0])
    first_column, columns, column_weights = _axis(left, right, width, size[1])

    def of_bins(values: Tensor) -> Tensor:
        return values.expand(-1, *size).flatten().int()

    counts = of_bins(rows[:, :, None] * columns[:, None])
    starts, bins = counts.cumsum(0).int() - counts, torch.repeat_interleave(counts)

    def of_terms(values: Tensor) -> Tensor:
        return of_bins(values).index_select(0, bins)

    within = torch.arange(len(bins), dtype=torch.int32, device=rois.device) - starts.index_select(0, bins)
    span = of_terms(columns[:, None])
    down = within // span
    across = within - down * span
    corners = origins[:, None, None] + first_row[:, :, None] * width[:, None, None] + first_column[:, None]
    indices = of_terms(corners) + down * of_terms(width[:, None, None]) + across
    weights = row_weights.flatten().index_select(0, of_terms(_starts(row_weights)[:, :, None]) + down)
    weights *= column_weights.flatten().index_select(0, of_terms(_starts(column_weights)[:, None]) + across)
    pooled = F.embedding_bag(indices, pixels, starts, mode="sum", per_sample_weights=weights.to(pixels.dtype))
    return pooled.view(len(rois), *size, pixels.shape[1]).permute(0, 3, 1, 2)


def _starts(weights: Tensor) -> Tensor:
    """Return where each bin's weights start in the flattened `weights`."""
    return torch.arange(0, weights.numel(), weights.shape[2], device=weights.device).view(weights.shape[:2])


def _axis(start: Tensor, end: Tensor, length: Tensor, bins: int) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis, return each bin's first pixel, its number of pixels, and their weights."""
    start, end, length = (values.view(-1, 1, 1) for values in (start, end, length))
    # A diverging model proposes such boxes; its loss is what should stop the run.
    start, step = (values.nan_to_num(0, 0, 0) for values in (start, (end - start) / bins))
    samples = step.ceil()
    sample = torch.arange(max(1, int(samples.max())), device=start.device)
    offsets = torch.arange(bins, device=start.device)[:, None]
    positions = start + offsets * step + (sample + 0.5) * step / samples.clamp(min=1)
    used = (sample < samples) & (positions >= -1) & (positions <= length)
    positions = positions.clamp(min=0).minimum(length - 1)
    first = positions[..., :1].long()
    below, share = ((positions.long() - first) * used), used / samples.clamp(min=1)
    weights = positions.new_zeros(*positions.shape[:2], len(sample) + 2)
    weights.scatter_add_(2, below, share * (1 - positions.frac())).scatter_add_(2, below + 1, share * positions.frac())
    count = (below.amax(2, keepdim=True) + 2).minimum(length - first)
    return first[..., 0], count[..., 0], weights
