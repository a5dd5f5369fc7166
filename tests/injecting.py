"""A Gaussian pulse of known S/N in white noise, written by the tests' own builders and read back."""

from dataclasses import dataclass

import numpy as np

from formats import builders
from psrvote.formats import parse

PERIOD, DM = 0.1, 30.0


@dataclass(frozen=True)
class Injection:
    """The file has `PERIOD` and `DM`. The pulsar is off from them by a drift, a bend, a jerk and a sweep, in turns."""

    snr: float = 20
    duty_cycle: float = 0.05
    drift: float = 0
    bend: float = 0
    jerk: float = 0
    sweep: float = 0
    pulses: tuple[float, ...] = (1,)
    """The heights of evenly spaced pulses."""

    gains: object = 1.0
    """The pulsar's strength in each cell."""

    averaged: int = 1
    """Each bin is the mean of so many, as when a fold has more bins than samples."""

    shape: tuple[int, int, int] = (32, 16, 64)

    @property
    def duration_s(self):
        return 10.0 * self.shape[0]

    @property
    def frequencies(self):
        return 300 + 2.0 * np.arange(self.shape[1])

    @property
    def true_period_s(self):
        return 1 / (1 / PERIOD - self.drift / self.duration_s)

    @property
    def true_p_dot(self):
        return 8 * self.bend * (self.true_period_s / self.duration_s) ** 2

    @property
    def true_dm(self):
        return DM + self.sweep * PERIOD / builders.DELAY_S / np.ptp(self.frequencies**-2)

    def cube(self, seed, dm=0.0):
        """With the delays of this DM still in it. The S/N is that of a filter matched to the summed profile."""
        rng, (parts, bands, bins) = np.random.default_rng(seed), self.shape
        times = ((2 * np.arange(parts) + 1) / parts - 1)[:, None]
        delays = builders.DELAY_S * (self.frequencies**-2 - self.frequencies[-1] ** -2) / PERIOD
        phases = self.drift * times / 2 + self.bend * times**2 + self.jerk * times**3
        phases = rng.random() + phases + (dm + self.true_dm - DM if bands > 1 else 0) * delays

        def train(phase):
            count, width = len(self.pulses), self.duty_cycle / 2.355
            return sum(each * builders.pulse(bins, phase + n / count, width) for n, each in enumerate(self.pulses))

        gains, profile = np.broadcast_to(self.gains, (parts, bands)), train(np.array(0.3))
        height = self.snr * np.sqrt(parts * bands) / gains.sum() / np.linalg.norm(profile - profile.mean())
        cube = height * gains[:, :, None] * train(phases) + rng.normal(size=self.shape)
        return sum(np.roll(cube, shift, axis=2) for shift in range(self.averaged))

    def as_pfd(self, seed=0, interference=0):
        return parse(builders.pfd(1000 + self.cube(seed, DM) + interference, period=PERIOD, dm=DM), "a.pfd")

    def as_psrfits(self, seed=0, interference=0):
        cube, periods = (self.cube(seed, DM) + interference)[:, None], np.full(self.shape[0], PERIOD)
        columns = {"TSUBINT": np.full(len(periods), 10.0), "OFFS_SUB": 10 * (np.arange(len(periods)) + 0.5)}
        return parse(builders.psrfits(cube, self.frequencies, periods, columns=columns), "a.ar")

    def as_phcx(self, seed=0, interference=0):
        cube, band = self.cube(seed) + interference, self.frequencies
        rows = (builders.stretched(cube.sum(axis)) for axis in (1, 0, (0, 1)))
        text = builders.phcx(*rows, period=PERIOD, dm=DM, bandwidth=2 * len(band))
        text = text.replace(b">1400<", b">%g<" % band.mean()).replace(b">540<", b">%g<" % self.duration_s)
        return parse(text, "a.phcx")


def in_rows(rows, count=32):
    """Gains for a pulsar that is on in these sub-integrations alone."""
    return np.isin(np.arange(count), rows)[:, None] * 1.0


def in_scintle(part, band, shape=(32, 16)):
    times, bands = np.ogrid[: shape[0], : shape[1]]
    return np.exp(-(((times - part) / 4) ** 2) - ((bands - band) / 1.2) ** 2)
