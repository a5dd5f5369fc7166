"""TEMPO's polycos: in each block the phase is 60·F0·t + Σ cᵢ·tⁱ, with t in minutes from the block's epoch."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Reals
from psrvote.sky import DAY_S

SUFFIX = ".polycos"
MAX_TERMS = 64


class Polycos(NamedTuple):
    epochs_mjd: Reals
    f0_hz: Reals

    terms: Reals
    """Blocks × coefficients."""

    @classmethod
    def parse(cls, data: bytes) -> "Polycos | None":
        """The blocks of a text file. None unless it is one."""
        lines = iter(filter(None, map(bytes.split, data.upper().replace(b"D", b"E").splitlines())))
        epochs, frequencies, blocks = [], [], []
        try:
            for heading in lines:
                # The phase, F0, the site, the span, the number of terms, and more.
                _, f0, _, _, count, *_ = next(lines)
                if not 0 < int(count) <= MAX_TERMS:
                    return None
                terms: list[float] = []
                while len(terms) < int(count):
                    terms += map(float, next(lines))
                epochs.append(float(heading[3]))
                frequencies.append(float(f0))
                blocks.append(terms[: int(count)])
        except (ValueError, IndexError, StopIteration):
            return None
        padded = np.array(list(zip_longest(*blocks, fillvalue=0.0))).T
        return cls(np.array(epochs), np.array(frequencies), padded) if blocks else None

    def frequencies_hz(self, mjds: Reals) -> Reals:
        block = nearest(self.epochs_mjd, mjds)
        minutes = (mjds - self.epochs_mjd[block]) * (DAY_S / 60)
        rate = np.zeros(len(mjds))
        for power in range(self.terms.shape[1] - 1, 0, -1):
            rate = rate * minutes + power * self.terms[block, power]
        return self.f0_hz[block] + rate / 60


def nearest(epochs: Reals, mjds: Reals) -> NDArray[np.intp]:
    """For each time, the index of the closest epoch."""
    order = np.argsort(epochs)
    ordered = epochs[order]
    return order[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, mjds)]
