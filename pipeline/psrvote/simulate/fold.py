"""A fold under construction, held as harmonics, in which shifts and smearing are products."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from psrvote.arrays import Reals
from psrvote.kernels.compiled import kernel
from psrvote.simulate.chance import Spectra
from psrvote.simulate.observation import Observation

Cube = NDArray[np.float32]


@dataclass(frozen=True)
class Fold:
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
        return np.sinc(self.orders / self.observation.bins) * np.sinc(self.orders * self._sample_turns)

    @property
    def _sample_turns(self) -> float:
        return min(self.observation.sample_time_s / self.period_s, 0.3)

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
            shared = np.sinc(self.orders / observation.bins) * np.sinc(self.orders * self._sample_turns)
            # Each harmonic has its alias beside it, so with many samples to a bin the noise stays white.
            alone = np.sinc(self.orders / observation.bins)
            response = np.hypot(shared, shared[::-1]) / np.hypot(alone, alone[::-1])
        response *= gaussian(observation.smoothing * self.orders / observation.bins)
        response[0] *= 1 - observation.detrending
        return response

    @cached_property
    def _rounding(self) -> Reals:
        """The turns by which prepfold leaves each sub-band late, since it moves them by whole bins."""
        observation = self.observation
        bins = (observation.delays_s - observation.delays_s[-1]) * self.dm / self.period_s * observation.bins
        return observation.whole_bins * (bins - np.rint(bins)) / observation.bins

    def drifted(self, turns: float) -> "Fold":
        """With the period at which the same pulse comes so many turns later over the observation."""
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
        """Scaled by one number or by one for each cell."""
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


def to_cube(fold: Fold, noise: Spectra, signals: list[Signal], response: Reals | None = None) -> Cube:
    """Sub-integrations × sub-bands × phase bins, with receiver noise of unit variance. Overwrites `noise`.

    `response` takes the place of the fold's.
    """
    for signal in signals:
        in_time, in_band = (np.ascontiguousarray(x, np.complex64) for x in (signal.in_time, signal.in_band))
        _add(noise, in_time, in_band, np.ascontiguousarray(signal.gains, np.float32))
    noise[:, :, 1:] *= (fold.response if response is None else response)[: noise.shape[2] - 1].astype(np.float32)
    return fft.irfft(noise, fold.observation.bins, norm="ortho", overwrite_x=True)


@kernel
def _add(cells: Spectra, in_time: Spectra, in_band: Spectra, gains: Cube) -> None:
    bins = in_time.shape[1] + 1
    for part in range(cells.shape[0]):
        for band in range(cells.shape[1]):
            for h in range(cells.shape[2] - 1):
                mirror = np.uint64(bins - h - 2)
                alias = in_time[part, mirror] * in_band[band, mirror]
                value = in_time[part, h] * in_band[band, h] + alias.conjugate()
                cells[part, band, h + 1] += gains[part, band] * value
