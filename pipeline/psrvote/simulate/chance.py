"""Random draws in the forms that the simulator asks for."""

import math
from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags, Reals

Option = TypeVar("Option")
Spectra = NDArray[np.inexact]


class Chance(np.random.Generator):
    """A seeded source of random draws.

    A seed names a survey, so no draw may be added, dropped or moved. That is why some values are drawn and then
    not used: `happens(0.3) * uniform(1, 2)` is 0 seven times in ten, and takes two draws every time.
    """

    def __init__(self, *seed: int) -> None:
        super().__init__(np.random.SFC64(seed))

    def happens(self, probability: float) -> bool:
        return self.random() < probability

    def log_uniform(self, low: float, high: float) -> float:
        return low * (high / low) ** self.random()

    def around(self, median: float, dex: float) -> float:
        """A log-normal value, whose logarithm to base 10 has a standard deviation of `dex`."""
        return median * 10 ** self.normal(0, dex)

    def pick(self, weights: Mapping[Option, float]) -> Option:
        """One key, with a chance in proportion to its value."""
        bounds = list(accumulate(weights.values()))
        return list(weights)[bisect(bounds, self.random() * bounds[-1])]

    def phasors(self, *shape: int) -> Spectra:
        """Complex Gaussian values of unit mean power."""
        return self.standard_normal((*shape, 2)).view(np.complex128)[..., 0] * math.sqrt(0.5)

    def smoother(self, count: int, scale: float) -> Reals:
        """A matrix that gives `count` values of unit variance a Gaussian correlation over `scale` of them."""
        places = np.linspace(-2 * scale, count + 2 * scale, int(min(2 * count / scale, 2 * count)) + 9)
        weights = np.exp(-np.minimum(((np.arange(count)[:, None] - places) / scale) ** 2, 50))
        return weights / np.sqrt((weights**2).sum(axis=1, keepdims=True))

    def wobble(self, count: int, scale: float) -> Reals:
        """A smooth Gaussian curve of unit variance that changes over `scale` of its `count` values."""
        weights = self.smoother(count, scale)
        return weights @ self.standard_normal(weights.shape[1])

    def stretch(self, count: int, share: float) -> Flags:
        """One unbroken run over this share of `count` rows, which often touches an end."""
        length = min(max(round(share * count), 1), count)
        start = int(np.clip(self.integers(-count // 4, count - length + 1 + count // 4), 0, count - length))
        return (np.arange(count) >= start) & (np.arange(count) < start + length)
