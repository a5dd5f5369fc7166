"""An observation, the way it is folded, and the signals in it.

Signals are held as harmonics of the period, in which shifts and smearing are products.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from psrvote.arrays import Floats, Reals, as_floats
from psrvote.candidate import DISPERSION
from psrvote.kernels.compiled import kernel
from psrvote.simulate.chance import Chance, Spectra

_USUAL_SAMPLES, _MOST_SAMPLES = 140_000, 530_000  # In a cube.
_BANDS_OF_A_SERIES = 8


@dataclass(frozen=True)
class Observation:
    """The telescope, the search's settings and the shape of the fold."""

    centre_mhz: float
    bandwidth_mhz: float
    channels: int
    duration_s: float
    sample_time_s: float
    parts: int  # Sub-integrations.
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

    by_ffa: bool = False
    """Whether a fast-folding search made the fold, which it does not then optimise."""

    subint_times: tuple[float, ...] = ()
    """The `times` of a real fold, which may have gaps."""

    @cached_property
    def frequencies_mhz(self) -> Reals:
        """The centre of each sub-band, lowest first."""
        return self.centre_mhz + self.bandwidth_mhz * ((np.arange(self.bands) + 0.5) / self.bands - 0.5)

    @cached_property
    def times(self) -> Reals:
        """The middle of each sub-integration, from −1 to 1."""
        return np.array(self.subint_times) if self.subint_times else (2 * np.arange(self.parts) + 1) / self.parts - 1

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
    """The width of a typical survey's channels, which are narrow enough for their frequency."""
    smearing_at_dm_100_s = 2.5e-4 * (1400 / centre_mhz) ** 1.1
    return smearing_at_dm_100_s * centre_mhz**3 / (200 * DISPERSION)


def draw_observation(chance: Chance) -> Observation:
    """An observation by any telescope between 100 MHz and 3 GHz."""
    centre = chance.pick({chance.log_uniform(100, 3000): 5, chance.uniform(1200, 1500): 3, chance.uniform(300, 400): 1})
    bandwidth = centre * chance.log_uniform(0.06, 0.7)
    bins = chance.pick({32: 5, 50: 6, 64: 32, 100: 10, 128: 28, 256: 4, int(chance.log_uniform(16, 130)): 15})
    parts = chance.pick({16: 10, 32: 25, 64: 25, int(chance.integers(8, 65)): 30, 120: 4, 4: 3, 6: 3})
    bands = chance.pick({4: 3, 8: 6, 16: 32, 32: 38, 64: 12, int(chance.integers(6, 49)): 7, 128: 2})
    most_samples, duration, channels_finer = _USUAL_SAMPLES, chance.log_uniform(50, 7200), 1
    if chance.happens(0.2):
        # Today's receivers span an octave in fine channels, and a globular cluster is observed for hours.
        channels_finer = 4
        centre = chance.pick({chance.uniform(1200, 1500): 3, chance.log_uniform(600, 2800): 2})
        bandwidth, duration = centre * chance.uniform(0.35, 0.7), chance.log_uniform(300, 20_000)
        bins, bands = chance.pick({32: 1, 64: 6, 128: 3}), chance.pick({32: 2, 64: 6, 128: 1, 256: 1})
        parts, most_samples = chance.pick({32: 2, 64: 3, int(chance.integers(40, 65)): 3, 120: 1}), _MOST_SAMPLES
    elif chance.happens(0.15):
        # An older or a smaller telescope's band can hardly show dispersion.
        bandwidth, duration = centre * chance.log_uniform(0.02, 0.07), chance.log_uniform(200, 15_000)
    while parts * bands * bins > most_samples:
        if chance.happens(parts / (parts + bands)):
            parts //= 2
        else:
            bands //= 2
    # A search at a high DM adds samples together, and may then fold into many more bins than are left.
    sample_time = chance.log_uniform(4e-5, 1e-4 if centre > 500 else 5e-4) * chance.pick({1: 14, 2: 3, 4: 2, 8: 1})
    channel_mhz = chance.around(channel_width_mhz(centre) / channels_finer, 0.4)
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


def as_time_series(chance: Chance, observation: Observation, by_ffa: bool) -> Observation:
    """The observation as prepfold or riptide folds it once it is dedispersed. Its few sub-bands are to be added up."""
    bands = min(observation.bands, _BANDS_OF_A_SERIES)
    observation = replace(observation, bands=bands, channels=bands * math.ceil(observation.channels / bands))
    if not by_ffa:
        return replace(observation, shares_samples=True, bins=chance.pick({observation.bins: 3, 16: 1, 32: 2, 100: 1}))
    return replace(
        observation,
        by_ffa=True,
        parts=chance.pick({32: 4, 16: 1, int(chance.integers(8, 65)): 2}),
        bins=chance.pick({128: 3, 256: 4, 64: 1, 512: 0.5}),
        shares_samples=True,
        smoothing=0,
        detrending=chance.happens(0.4) * chance.uniform(0.1, 0.8),
    )


@dataclass(frozen=True)
class Folding:
    """An observation folded at a period and dedispersed at a DM."""

    observation: Observation
    period_s: float
    dm: float

    @cached_property
    def orders(self) -> Reals:
        """The harmonics that signals have. Those past half the bin count are aliased."""
        return np.arange(1.0, self.observation.bins)

    @cached_property
    def sampling(self) -> Reals:
        """What is left of each harmonic once it is averaged over a sample and over a bin."""
        sample_turns = min(self.observation.sample_time_s / self.period_s, 0.3)
        return np.sinc(self.orders / self.observation.bins) * np.sinc(self.orders * sample_turns)

    @cached_property
    def noise_power(self) -> Reals:
        """The receiver's noise in each harmonic of a cell."""
        return 1 + (self.observation.red_knee / self.orders) ** 1.5

    @cached_property
    def response(self) -> Reals:
        """What folding does to each harmonic of signal and noise alike."""
        observation = self.observation
        response = np.ones(len(self.orders))
        if observation.shares_samples:
            # Each harmonic has its alias beside it, so with many samples to a bin the noise stays white.
            alone = np.sinc(self.orders / observation.bins)
            response = np.hypot(self.sampling, self.sampling[::-1]) / np.hypot(alone, alone[::-1])
        response *= gaussian(observation.smoothing * self.orders / observation.bins)
        response[0] *= 1 - observation.detrending
        return response

    @cached_property
    def _rounding(self) -> Reals:
        """The turns by which prepfold leaves each sub-band late, since it moves them by whole bins."""
        observation = self.observation
        if not observation.whole_bins:
            return np.zeros(observation.bands)
        bins = (observation.delays_s - observation.delays_s[-1]) * self.dm / self.period_s * observation.bins
        return (bins - np.rint(bins)) / observation.bins

    def drifted(self, turns: float) -> "Folding":
        """This folding, at the period at which the same pulse comes so many turns later over the observation."""
        frequency = 1 / self.period_s
        return replace(self, period_s=1 / max(frequency + turns / self.observation.duration_s, frequency / 2))

    def delayed(self, turns: Reals) -> Spectra:
        """For each of these delays, the factor on each harmonic."""
        steps = np.exp(-2j * np.pi * turns)
        return np.cumprod(np.broadcast_to(steps[:, None], (len(steps), len(self.orders))), axis=1)

    def dispersed(self, dm: float, narrow: bool = False) -> Spectra:
        """Each sub-band's view of a signal with this DM. A `narrow` one lies in a single channel."""
        observation, error = self.observation, (dm - self.dm) / self.period_s
        track = self.delayed(error * observation.delays_s + self._rounding)
        if narrow:
            return track
        smear = error * observation.smearing_s(observation.bandwidth_mhz / observation.bands)
        return track * np.sinc(np.outer(smear, self.orders))


@dataclass(frozen=True)
class Signal:
    """One source, whose harmonic h in a cell is `in_time[part, h] · in_band[band, h] · gains[part, band]`.

    Its unit is the noise: white noise has a mean power of 1 in each harmonic of each cell.
    """

    in_time: Spectra
    in_band: Spectra
    gains: Reals

    def times(self, factor: float | Reals) -> "Signal":
        """This signal, scaled by one number or by one for each cell."""
        return replace(self, gains=self.gains * factor)

    def subints(self) -> Spectra:
        """The sum over the band, in units of its noise."""
        return self.in_time * (self.gains @ self.in_band) / np.sqrt(len(self.in_band))

    def profile(self) -> Spectra:
        """The sum over everything, in units of its noise."""
        return self.subints().sum(axis=0) / np.sqrt(len(self.in_time))

    def energy(self) -> float:
        """The summed power of every harmonic of every cell."""
        return float((np.abs(self.in_time) ** 2 * (self.gains**2 @ np.abs(self.in_band) ** 2)).sum())


def gaussian(cycles: Reals) -> Reals:
    """The spectrum of a Gaussian pulse, at frequencies in cycles per full width at half maximum."""
    return np.exp(-((np.pi * cycles) ** 2) / np.log(16))


def to_cube(fold: Folding, noise: Spectra, signals: list[Signal], response: Reals | None = None) -> Floats:
    """The noise and the signals as sub-integrations × sub-bands × phase bins. Overwrites `noise`.

    The receiver's noise has unit variance. `response` takes the place of the fold's.
    """
    for signal in signals:
        in_time = np.ascontiguousarray(signal.in_time, np.complex64)
        in_band = np.ascontiguousarray(signal.in_band, np.complex64)
        _add(noise, in_time, in_band, as_floats(signal.gains))
    if response is None:
        response = fold.response
    noise[:, :, 1:] *= response[: noise.shape[2] - 1].astype(np.float32)
    return scipy.fft.irfft(noise, fold.observation.bins, norm="ortho", overwrite_x=True)


@kernel
def _add(cells: Spectra, in_time: Spectra, in_band: Spectra, gains: Floats) -> None:
    """Add a signal's harmonics to every cell's, each with the one that is aliased to it."""
    bins = in_time.shape[1] + 1
    for part in range(cells.shape[0]):
        for band in range(cells.shape[1]):
            for h in range(cells.shape[2] - 1):
                mirror = np.uint64(bins - h - 2)
                alias = in_time[part, mirror] * in_band[band, mirror]
                value = in_time[part, h] * in_band[band, h] + alias.conjugate()
                cells[part, band, h + 1] += gains[part, band] * value
