"""Random changes to training images, each of which leaves a pulsar a pulsar.

Both classes get them alike, or the network would learn to recognise the changes.
"""

import torch
from torch import Tensor

from psrvote.images.panels import PULSE_COLUMN, SIDE

_MOST_ZAPPED = SIDE // 4
_MOST_NOISE = 0.4
"""In units of a row's own deviation. It costs a pulsar at most 7 % of its S/N."""


def augment(images: Tensor, generator: torch.Generator) -> Tensor:
    """Standardised images, float[N, 1, 48, 48], flipped, shifted, partly zapped and with more noise."""
    count, device = len(images), images.device

    def uniform() -> Tensor:
        return torch.rand((count, 1, 1, 1), generator=generator, device=device)

    def happens(chance: float) -> Tensor:
        return uniform() < chance

    images = torch.where(happens(0.5), images.flip(2), images)

    columns = torch.arange(SIDE, device=device) - PULSE_COLUMN
    shift = happens(0.3) * ((5 * uniform()).long() - 2)
    columns = (torch.where(happens(0.5), -columns, columns) + PULSE_COLUMN + shift) % SIDE
    images = images.gather(3, columns.expand_as(images))

    rows = (torch.arange(SIDE, device=device)[:, None] + SIDE * uniform()) % SIDE
    live = (rows >= happens(0.2) * _MOST_ZAPPED * uniform()) & (images != 0).any(dim=3, keepdim=True)
    level = happens(0.3) * _MOST_NOISE * uniform()
    noise = torch.randn(images.shape, generator=generator, device=device)
    return (images + level * noise) * live / (1 + level**2).sqrt()
