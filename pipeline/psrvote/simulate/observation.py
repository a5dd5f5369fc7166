"""The telescope, the search's settings and the shape of the fold."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psrvote.arrays import Reals
from psrvote.candidate import DISPERSION
from psrvote.simulate.chance import Chance

_USUAL_SAMPLES, _MOST_SAMPLES = 140_000, 530_000  # In a cube.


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

    red_knee: float = 0
    """The harmonic below which each channel's own noise is more red than white."""

    shares_samples: bool = False
    """Whether a sample is shared between the bins that it spans, as by prepfold and PulsarX."""

    smoothing: float = 0
    """The bins over which the fold has been smoothed since, as by resampling it."""

    whole_bins: bool = False
    """Whether sub-bands are moved by whole bins."""

    detrending: float = 0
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
        return float(self.delays_s[0] - self.delays_s[-1] or self.smearing_s(self.bandwidth_mhz)[0])

    def smearing_s(self, width_mhz: float) -> Reals:
        """The delay across this width at each sub-band, for a DM of 1."""
        return 2 * DISPERSION * width_mhz / self.frequencies_mhz**3


def channel_width_mhz(centre_mhz: float) -> float:
    """Surveys choose channels narrow enough for their frequency."""
    smearing_at_dm_100_s = 2.5e-4 * (1400 / centre_mhz) ** 1.1
    return smearing_at_dm_100_s * centre_mhz**3 / (200 * DISPERSION)


def draw_observation(chance: Chance) -> Observation:
    centre = chance.pick({chance.log_uniform(100, 3000): 5, chance.uniform(1200, 1500): 3, chance.uniform(300, 400): 1})
    bandwidth = centre * chance.log_uniform(0.06, 0.7)
    bins = chance.pick({32: 5, 50: 6, 64: 32, 100: 10, 128: 28, 256: 4, int(chance.log_uniform(16, 130)): 15})
    parts = chance.pick({16: 10, 32: 25, 64: 25, int(chance.integers(8, 65)): 30, 120: 4, 4: 3, 6: 3})
    bands = chance.pick({4: 3, 8: 6, 16: 32, 32: 38, 64: 12, int(chance.integers(6, 49)): 7, 128: 2})
    most_samples, duration = _USUAL_SAMPLES, chance.log_uniform(100, 7200)
    if chance.happens(0.2):
        # Today's receivers span an octave, and a globular cluster is observed for hours.
        centre = chance.pick({chance.uniform(1200, 1500): 3, chance.log_uniform(600, 2800): 2})
        bandwidth, duration = centre * chance.uniform(0.35, 0.7), chance.log_uniform(300, 20_000)
        bins, bands = chance.pick({32: 1, 64: 6, 128: 3}), chance.pick({32: 2, 64: 6, 128: 1, 256: 1})
        parts, most_samples = chance.pick({32: 2, 64: 3, int(chance.integers(40, 65)): 3, 120: 1}), _MOST_SAMPLES
    while parts * bands * bins > most_samples:
        parts, bands = (parts // 2, bands) if chance.random() < parts / (parts + bands) else (parts, bands // 2)
    # A search at a high DM adds samples together, and may then fold into many more bins than are left.
    sample_time = chance.log_uniform(4e-5, 1e-4 if centre > 500 else 5e-4) * chance.pick({1: 14, 2: 3, 4: 2, 8: 1})
    channel_mhz = chance.around(channel_width_mhz(centre), 0.4)
    return Observation(
        centre_mhz=centre,
        bandwidth_mhz=bandwidth,
        channels=bands * min(math.ceil(bandwidth / channel_mhz / bands), 512),
        duration_s=duration,
        sample_time_s=sample_time,
        parts=parts,
        bands=bands,
        bins=bins,
        red_knee=chance.happens(0.25) * chance.log_uniform(0.3, 3),
        shares_samples=chance.happens(0.65),
        smoothing=chance.happens(0.15) * chance.uniform(0.5, 3),
        whole_bins=chance.happens(0.5),
        detrending=chance.happens(0.08) * chance.uniform(0.2, 0.8),
    )
