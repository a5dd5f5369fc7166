"""Scores as the nets see them: clipped to the training range, compressed, then standardised."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Scaling:
    """x ↦ (asinh((clip(x, low, high) − centre) / width) − mean) / deviation, with values for each column.

    asinh is linear within a width of the centre and logarithmic beyond. Clipping means that the nets never
    extrapolate: a score beyond anything that they trained on counts as the most extreme one that they did.
    """

    low: Floats
    high: Floats
    centre: Floats
    width: Floats
    mean: Floats
    deviation: Floats

    def apply(self, scores: Floats) -> Floats:
        scaled = np.maximum(scores, self.low)
        np.minimum(scaled, self.high, out=scaled)
        scaled -= self.centre
        scaled /= self.width
        np.arcsinh(scaled, out=scaled)
        scaled -= self.mean
        scaled /= self.deviation
        return scaled

    @classmethod
    def fit(cls, scores: Floats) -> "Scaling":
        lower, centre, upper = np.quantile(scores, [0.25, 0.5, 0.75], axis=0)
        width = np.where(upper > lower, upper - lower, np.abs(scores - centre).mean(axis=0))
        width[width == 0] = 1
        compressed = np.arcsinh((scores - centre) / width)
        deviation = compressed.std(axis=0)
        deviation[deviation == 0] = 1
        fields = scores.min(axis=0), scores.max(axis=0), centre, width, compressed.mean(axis=0), deviation
        return cls(*(each.astype(np.float32) for each in fields))
