"""MSCN's masks, for a batch at once."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Masks:
    """Each image gets a focal mask, a grid mask, or a grid mask for each channel.

    Args:
        focal_probability: Of a focal mask, which keeps one square window and hides all around it.
        focal_side: The window's side, as a share of the image's.
        cell: The side of the grid's cells, in pixels.
        grid_ratio: The share of the cells that is hidden.
        channelwise_probability: That a grid mask differs between the channels.
        noise_std: Of the Gaussian noise that fills what is hidden, in normalised units.
    """

    focal_probability: float = 0.2
    focal_side: float = 200 / 224
    cell: int = 32
    grid_ratio: float = 0.15
    channelwise_probability: float = 0.7
    noise_std: float = 0.18

    def draw(self, count: int, side: int, device: torch.device) -> Tensor:
        """Return (count, 3, side, side), true where a value is hidden."""
        pixels = torch.arange(side, device=device)
        focal, channelwise = torch.rand(2, count, 1, 1, device=device)
        focal, channelwise = focal < self.focal_probability, channelwise < self.channelwise_probability

        across = -(-side // self.cell)
        lots = torch.rand(count, 3, across**2, device=device)
        ranks = torch.where(channelwise, lots, lots[:, :1]).argsort(2)
        cells = ((ranks < round(self.grid_ratio * across**2)) & ~focal).view(count, 3, across, across)

        window = round(self.focal_side * side)
        corner = torch.randint(side - window + 1, (count, 2, 1), device=device)
        outside = ((pixels < corner) | (pixels >= corner + window)) & focal
        columns = cells.index_select(3, pixels // self.cell) | outside[:, None, None, 1]
        return columns.index_select(2, pixels // self.cell).logical_or_(outside[:, None, 0, :, None])

    def apply(self, images: Tensor) -> Tensor:
        """Fill what a fresh draw hides of the square `images` with noise, in place."""
        hidden = self.draw(len(images), images.shape[-1], images.device)
        # A CPU draws noise slowly, so only as much as is needed; counting would make a GPU wait.
        amount = int(hidden.count_nonzero()) if images.is_cpu else images.numel()
        return images.masked_scatter_(hidden, images.new_empty(amount).normal_(0, self.noise_std))
