"""Where a simulated survey's beams point, and when."""

import math
from dataclasses import dataclass

import numpy as np

from psrvote.arrays import Reals
from psrvote.observatories import speed_towards
from psrvote.simulate.chance import Chance
from psrvote.simulate.fold import Observation
from psrvote.simulate.pointings.plan import SurveyPlan
from psrvote.sky import DAY_S, directions

FIRST_MJD = 60_000

_SLEW_S = 330  # Between one pointing's end and the next one's start.
_SIXTH_TURN = np.exp(1j * np.pi / 3)


@dataclass(frozen=True)
class Schedule:
    """Offsets within a field are complex: east + i north, in the beam's widths at half power."""

    plan: SurveyPlan
    observation: Observation
    centres: Reals
    """Each field's right ascension and declination."""

    spacing: float
    """Between neighbouring beams."""

    tiling: np.ndarray
    """Each beam's offset."""

    mjd: Reals
    """Each pointing's start, by field and day."""

    doppler: Reals
    """The telescope's v/c towards the field in the middle of each."""

    @classmethod
    def draw(cls, plan: SurveyPlan, chance: Chance) -> "Schedule":
        centres = np.stack([chance.uniform(0, 360, plan.fields), chance.uniform(-1, 1, plan.fields)], axis=1)
        centres[:, 1] = np.degrees(np.arcsin(centres[:, 1]))
        if plan.field_spacing_deg:
            centres = _moved(centres[:1], plan.field_spacing_deg * _honeycomb(plan.fields))

        # The fields are observed one after another, which in a large survey takes many days.
        starts = np.arange(plan.fields) * (plan.duration_s + _SLEW_S) / DAY_S
        pass_days = math.ceil(starts[-1] + 0.7)
        passes = np.sort(chance.choice(max(plan.span_days // pass_days, plan.days), plan.days, replace=False))
        mjd = FIRST_MJD + passes * pass_days + chance.uniform(0, 0.2, plan.days) + starts[:, None]
        middles = mjd + plan.duration_s / DAY_S / 2
        doppler = np.array([speed_towards(None, days, *centre) for days, centre in zip(middles, centres, strict=True)])

        spacing = math.sqrt(-math.log2(plan.overlap))
        observation = Observation(plan.centre_mhz, plan.bandwidth_mhz, 4096, plan.duration_s, 6.4e-5, 32, 16, 64)
        return cls(plan, observation, centres, spacing, spacing * _honeycomb(plan.beams), mjd, doppler)

    def draw_offsets(self, chance: Chance, count: int) -> np.ndarray:
        """Places spread evenly over the tiling. A beam's hexagon is made of three rhombi."""
        in_rhombus = chance.random(count) + chance.random(count) * _SIXTH_TURN**2
        in_hexagon = in_rhombus * _SIXTH_TURN ** (2 * chance.integers(3, size=count) + 0.5) / math.sqrt(3)
        return chance.choice(self.tiling, count) + self.spacing * in_hexagon

    def gains(self, offsets: np.ndarray) -> Reals:
        """For each place, every beam's gain over that of the nearest. Beams are Gaussian."""
        squared = np.abs(offsets[:, None] - self.tiling) ** 2
        return np.exp2(-4 * (squared - squared.min(axis=1, keepdims=True)))

    def on_the_sky(self, field: np.ndarray, offsets: np.ndarray) -> Reals:
        """Right ascension and declination, along a new last axis."""
        stretched = self.plan.beam_elongation * offsets.real + 1j * offsets.imag
        return _moved(self.centres[field], self.plan.beam_width_deg * stretched)


def _honeycomb(count: int) -> np.ndarray:
    """The points of a hexagonal grid with unit spacing that are nearest to its origin."""
    steps = np.arange(-math.isqrt(count), math.isqrt(count) + 1)
    points = (steps[:, None] + steps * _SIXTH_TURN).ravel()
    return points[np.argsort(np.abs(points).round(9), kind="stable")[:count]]


def _moved(positions: Reals, offsets_deg: np.ndarray) -> Reals:
    """The positions that lie so far east and north, in the plane that touches the sky there."""
    ra, dec = np.moveaxis(positions, -1, 0)
    offsets = offsets_deg[..., None] * np.pi / 180
    moved = directions(ra, dec) + offsets.real * directions(ra + 90, 0) + offsets.imag * directions(ra, dec + 90)
    x, y, z = np.moveaxis(moved, -1, 0)
    return np.stack([np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))], axis=-1)
