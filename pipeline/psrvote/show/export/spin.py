"""A fold's spin at the barycentre, as the fewest derivatives that follow its pulse from start to end."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from psrvote.arrays import Reals
from psrvote.candidate import Candidate, Frame, inverse_spin, spin_after
from psrvote.observatories import Site, barycentric_delay_s, speed_towards
from psrvote.sky import DAY_S

Position = tuple[float, float]

CLOSE_TURNS = 0.015
"""How near the series must keep to the fold. It leaves most of a twentieth of a turn to the fold's own errors."""

_MOST_DERIVATIVES = 12  # tempo2's limit.
_SAMPLES = 17


@dataclass(frozen=True)
class SpinHistory:
    """The pulse's frequency through an observation."""

    start_mjd: float
    times_s: Reals
    frequencies_hz: Reals
    frame: Frame

    @classmethod
    def of(
        cls, period_s: float, p_dot: float, p_dot_dot: float, mjd: float, duration_s: float, frame: Frame
    ) -> "SpinHistory":
        """From the values at the middle of the observation."""
        times = np.linspace(0, duration_s, _SAMPLES if duration_s else 1)
        spin = inverse_spin((period_s, p_dot, p_dot_dot))
        return cls(mjd, times, spin_after(spin, times - duration_s / 2)[0], frame)

    @classmethod
    def as_seen(cls, fold: Candidate, refined: Candidate, mjd: float) -> "SpinHistory | None":
        """What the telescope saw, if the file says: that has all of any ephemeris, and nobody's barycentring."""
        seen = fold.native.as_seen() if hasattr(fold.native, "as_seen") and fold.duration_s else None
        if seen is None:
            return None
        times, frequencies = seen
        pulses = round(fold.period_s / refined.period_s)
        moved = _frequencies_hz(refined, times) - pulses * _frequencies_hz(fold, times)
        return cls(mjd, times, pulses * frequencies + moved, Frame.TOPOCENTRIC)

    def at_telescope(self, site: Site | None, position: Position) -> "SpinHistory":
        """This history, without the barycentring that was done for `position`."""
        if self.frame == Frame.TOPOCENTRIC:
            return self
        times = self.times_s
        for _ in range(2 if self.frame == Frame.BARYCENTRED else 0):  # The delay depends on the time that is sought.
            times = self.times_s - barycentric_delay_s(site, self.start_mjd + times / DAY_S, *position)
        doppler = 1 + speed_towards(site, self.start_mjd + times / DAY_S, *position)
        return SpinHistory(self.start_mjd, times, self.frequencies_hz * doppler, Frame.TOPOCENTRIC)

    def at_barycentre(self, site: Site | None, position: Position) -> "SpinHistory":
        """This topocentric history, for a pulsar at `position`."""
        mjds = self.start_mjd + self.times_s / DAY_S
        return replace(
            self,
            times_s=self.times_s + barycentric_delay_s(site, mjds, *position),
            frequencies_hz=self.frequencies_hz / (1 + speed_towards(site, mjds, *position)),
            frame=Frame.BARYCENTRED,
        )

    def series(self, derivatives: int, middle_s: float) -> "Series":
        """The series with so many derivatives that fits best, about `middle_s`."""
        times, terms = self.times_s - middle_s, np.zeros(derivatives + 1)
        terms[0] = self.frequencies_hz.mean()
        if len(times) == 1:
            return Series(terms[:1], 0.0)
        reach_s = np.abs(times).max()
        powers = polynomial.polyfit(times / reach_s, self._turns, min(derivatives + 1, len(times) - 1))
        for order in range(1, len(powers)):
            terms[order - 1] += powers[order] * math.factorial(order) / reach_s**order
        return Series(terms, float(np.ptp(self._turns - polynomial.polyval(times / reach_s, powers)) / 2))

    @cached_property
    def _turns(self) -> Reals:
        """How far the pulse is ahead of one at the mean frequency."""
        half_s, changes = np.ptp(self.times_s) / 2, self.frequencies_hz - self.frequencies_hz.mean()
        places = (self.times_s - self.times_s.min()) / half_s - 1
        smooth = chebyshev.chebfit(places, changes, min(_MOST_DERIVATIVES + 4, len(places) // 2))
        return chebyshev.chebval(places, chebyshev.chebint(smooth)) * half_s

    def shortest_series(self, middle_s: float) -> "Series":
        """The first that keeps within `CLOSE_TURNS`, from one derivative up; or else the longest."""
        for derivatives in range(1, _MOST_DERIVATIVES + 1):
            if (series := self.series(derivatives, middle_s)).error_turns < CLOSE_TURNS:
                break
        return series


class Series(NamedTuple):
    terms: Reals
    """F0, F1 and so on."""

    error_turns: float
    """The furthest that it strays from the pulse."""


def _frequencies_hz(candidate: Candidate, times_s: Reals) -> Reals:
    """By its period and two derivatives alone."""
    spin = inverse_spin((candidate.period_s, candidate.p_dot or 0.0, candidate.p_dot_dot or 0.0))
    return spin_after(spin, times_s - candidate.epoch * (candidate.duration_s or 0.0))[0]
