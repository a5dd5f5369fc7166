"""The telescope, the search's settings and the shape of the fold."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psrvote.arrays import Reals
from psrvote.candidate import DISPERSION
from psrvote.simulate.chance import Chance

_MAX_CELLS = 140_000


@dataclass(frozen=True)
class Observation:
    centre_mhz: float
    bandwidth_mhz: float
    channels: int
    duration_s: float
    sample_time_s: float
    parts: int
    bands: int
    bins: int

    red_knee: float
    """The harmonic below which each channel's own noise is more red than white."""

    like_prepfold: bool
    """Whether samples are shared between the bins that they span, and sub-bands moved by whole bins."""

    detrending: float
    """The share of the fundamental that a running baseline takes away."""

    @cached_property
    def frequencies_mhz(self) -> Reals:
        """The centre of each sub-band, lowest first."""
        return self.centre_mhz + self.bandwidth_mhz * ((np.arange(self.bands) + 0.5) / self.bands - 0.5)

    @cached_property
    def times(self) -> Reals:
        """The middle of each sub-integration, from −1 to 1."""
        return (2 * np.arange(self.parts) + 1) / self.parts - 1

    @cached_property
    def delays_s(self) -> Reals:
        """Each sub-band's delay behind the centre of the band, for a DM of 1."""
        return DISPERSION * (self.frequencies_mhz**-2 - self.centre_mhz**-2)

    @property
    def sweep_s(self) -> float:
        """The delay across the band for a DM of 1."""
        return float(self.delays_s[0] - self.delays_s[-1])

    def smearing_s(self, width_mhz: float) -> Reals:
        """The delay across this width at each sub-band, for a DM of 1."""
        return 2 * DISPERSION * width_mhz / self.frequencies_mhz**3


def draw_observation(chance: Chance) -> Observation:
    centre = chance.pick({chance.log_uniform(100, 3000): 5, chance.uniform(1200, 1500): 3, chance.uniform(300, 400): 1})
    bandwidth = centre * chance.log_uniform(0.06, 0.7)
    bins = chance.pick({32: 4, 50: 6, 64: 34, 100: 12, 128: 30, 256: 4, int(chance.integers(20, 130)): 10})
    parts = chance.pick({16: 10, 32: 25, 64: 25, int(chance.integers(8, 65)): 30, 120: 4, 4: 3, 6: 3})
    bands = chance.pick({4: 3, 8: 6, 16: 32, 32: 38, 64: 12, int(chance.integers(6, 49)): 7, 128: 2})
    while parts * bands * bins > _MAX_CELLS:
        parts, bands = (parts // 2, bands) if chance.random() < parts / (parts + bands) else (parts, bands // 2)
    # Surveys choose channels narrow enough for their frequency: this is the smearing at a DM of 100.
    channel_mhz = chance.around(2.5e-4 * (1400 / centre) ** 1.1, 0.4) * centre**3 / (200 * DISPERSION)
    return Observation(
        centre_mhz=centre,
        bandwidth_mhz=bandwidth,
        channels=bands * min(math.ceil(bandwidth / channel_mhz / bands), 512),
        duration_s=chance.log_uniform(100, 7200),
        sample_time_s=chance.log_uniform(4e-5, 1e-4 if centre > 500 else 5e-4),
        parts=parts,
        bands=bands,
        bins=bins,
        red_knee=chance.happens(0.25) * chance.log_uniform(0.3, 3),
        like_prepfold=chance.happens(0.5),
        detrending=chance.happens(0.08) * chance.uniform(0.2, 0.8),
    )
