"""Why a group's period moves between days and, with enough days, its circular orbit."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Reals
from psrvote.candidate import LIGHT_M_S
from psrvote.columns import as_array
from psrvote.job import Workers
from psrvote.observatories import earth_speeds_towards
from psrvote.sifting.detections import Records
from psrvote.sky import DAY_S

_MOST_GROUPS, _MOST_ORBITS = 2000, 40
_LEAST_SIGMA = 2e-6  # The Earth's rotation, and a beam's own barycentric correction.
_EARTH_M_S2 = 0.04
_ROUNDNESS = 0.01  # Of the swing: what a slight eccentricity, or a long observation, leaves unfitted.
_FEWEST_DAYS, _FEWEST_VALUES = 4, 6
_MOST_ORBITS_A_DAY, _STEPS_A_TURN, _MOST_TRIALS = 24, 12, 60_000
_WORSE_CHI2 = 8  # By which any other orbit has to fit worse.


class Timeline(NamedTuple):
    """One source's barycentric period and acceleration in each of its pointings."""

    mjd: Reals
    period_s: Reals

    sigma: Reals
    """As a share of the period."""

    acceleration_m_s2: Reals

    acceleration_sigma: Reals
    """NaN where it was not measured."""


class Orbit(NamedTuple):
    orbit_days: float

    orbit_light_s: float
    """The projected semi-major axis."""

    orbit_node_mjd: float
    """A time of the ascending node, when the period is longest."""

    orbit_spin_s: float
    """The pulsar's own period."""


def motions(members: Records, listed: pa.Table, chosen: Flags, workers: Workers) -> dict[str, Any]:
    """The columns `motion`, `period_swing` and those of `Orbit`, for the best of the `chosen` groups."""
    count, (wanted,) = len(chosen), chosen.nonzero()
    rows = np.flatnonzero(members["is_head"] & np.isin(members["group"], wanted[:_MOST_GROUPS]))
    rows = rows[np.argsort(members["group"][rows], kind="stable")]
    names = ("mjd", "duration_s", "ra_deg", "dec_deg", "period_s", "acceleration_m_s2", "p_dot_sigma")
    facts = dict(zip(names, map(as_array, listed.select(names).take(rows).columns), strict=True))
    is_dated = np.isfinite(facts["mjd"])
    seen, facts = members.take(rows[is_dated]), {name: values[is_dated] for name, values in facts.items()}
    everything = Timeline(
        facts["mjd"] + np.nan_to_num(facts["duration_s"]) / 2 / DAY_S,
        seen["period_s"] * seen["denominator"] / seen["numerator"],
        np.hypot(seen["period_sigma"], _LEAST_SIGMA),
        facts["acceleration_m_s2"],
        np.hypot(facts["p_dot_sigma"] / facts["period_s"] * LIGHT_M_S, _EARTH_M_S2),
    )
    earth = earth_speeds_towards(everything.mjd, facts["ra_deg"], facts["dec_deg"])

    said, swing, binaries = {}, np.full(count, np.nan, np.float32), dict[int, Timeline]()
    numbers, starts, sizes = np.unique(seen["group"], return_index=True, return_counts=True)
    for group, start, size in zip(numbers.tolist(), starts, sizes, strict=True):
        timeline = Timeline(*(values[start : start + size] for values in everything))
        if cause := cause_of_motion(timeline, earth[start : start + size]):
            said[group], swing[group] = cause, np.ptp(timeline.period_s) / timeline.period_s.mean()
            if cause == ORBITING and size >= _FEWEST_DAYS and len(binaries) < _MOST_ORBITS:
                binaries[group] = timeline
    orbits = np.full((count, len(Orbit._fields)), np.nan)
    for group, orbit in zip(binaries, workers.map("sift", fit_orbit, list(binaries.values())), strict=True):
        orbits[group] = orbit or np.nan
    moves = np.isfinite(swing)
    motion = pa.array(said.values(), pa.string()).take(pa.array(np.cumsum(moves) - 1, mask=~moves))
    return {"motion": motion, "period_swing": swing, **dict(zip(Orbit._fields, orbits.T, strict=True))}


ORBITING = "its period moves, as in a binary"
SLOWING = "its period grows, as by spin-down or a long orbit"
WITH_THE_EARTH = "its period follows the Earth's motion"


def cause_of_motion(timeline: Timeline, earth: Reals) -> str | None:
    """The simplest that fits the periods, or None if they are steady. `earth` is its v/c towards the source."""
    change, weight = timeline.period_s / timeline.period_s.mean() - 1, timeline.sigma**-2.0

    def chi2(left: Reals) -> float:
        return np.sum(weight * (left - np.average(left, weights=weight)) ** 2)

    enough = 20 + 4 * len(change)
    if chi2(change) < enough:
        return None
    # A file may have the wrong frame, and interference is nearly steady at the telescope.
    if min(chi2(change - earth), chi2(change + earth)) < max(enough, chi2(change) / 20 * (len(change) > 3)):
        return WITH_THE_EARTH
    days = timeline.mjd - np.average(timeline.mjd, weights=weight)
    slope = np.sum(weight * days * change) / max(np.sum(weight * days**2), 1e-30)
    is_slow_enough = 0 < slope / DAY_S < (2e-11 if timeline.period_s[0] > 0.015 else 1e-15)  # The Crab's is 1.3e-11.
    return SLOWING if is_slow_enough and chi2(change - slope * days) < enough else ORBITING


def fit_orbit(timeline: Timeline) -> Orbit | None:
    """The circular orbit that fits the periods and accelerations, unless none does or a quite other one does too."""
    is_measured = np.isfinite(timeline.acceleration_m_s2 + timeline.acceleration_sigma)
    values, span = len(timeline.mjd) + is_measured.sum(), np.ptp(timeline.mjd)
    if values < _FEWEST_VALUES:
        return None
    step = 1 / (_STEPS_A_TURN * span)
    frequency = step * np.arange(2, min(_MOST_ORBITS_A_DAY / step, _MOST_TRIALS))
    chi2, _ = _fit_at(timeline, is_measured, frequency)
    frequency = frequency[1:-1][(chi2[1:-1] <= chi2[:-2]) & (chi2[1:-1] <= chi2[2:])]
    if not len(frequency):
        return None
    for _ in range(7):  # The periods are so precise that each dip is far narrower than a step.
        step /= 2
        trials = frequency + step * np.array([[-1], [0], [1]])
        chi2 = _fit_at(timeline, is_measured, trials.ravel())[0].reshape(trials.shape)
        frequency = np.take_along_axis(trials, chi2.argmin(axis=0)[None], 0)[0]
    chi2, terms = _fit_at(timeline, is_measured, frequency)
    best = chi2.argmin()
    is_other = np.abs(frequency / frequency[best] - 1) > 0.02
    if chi2[best] > 5 + 3 * (values - 4) or (chi2[is_other] < chi2[best] + _WORSE_CHI2).any():
        return None
    (mean, cosine, sine), turning = terms[best], 2 * np.pi * frequency[best]
    return Orbit(
        orbit_days=1 / frequency[best],
        orbit_light_s=np.hypot(cosine, sine) / turning * DAY_S,
        orbit_node_mjd=timeline.mjd.mean() + np.arctan2(sine, cosine) / turning,
        orbit_spin_s=timeline.period_s.mean() * (1 + mean),
    )


def _fit_at(timeline: Timeline, is_measured: Flags, frequency: Reals) -> tuple[Reals, Reals]:
    """For each number of orbits a day: χ², and the mean, cosine and sine of the period's change."""
    change = timeline.period_s / timeline.period_s.mean() - 1
    turning = 2 * np.pi * frequency[:, None]
    phase = turning * (timeline.mjd - timeline.mjd.mean())
    cos, sin, rate = np.cos(phase), np.sin(phase), turning / DAY_S * LIGHT_M_S
    of_periods = np.stack([np.ones_like(cos), cos, sin], axis=2)
    of_accelerations = np.stack([0 * cos, -rate * sin, rate * cos], axis=2)[:, is_measured]
    pulls = timeline.acceleration_m_s2[is_measured]
    sigma = np.append(
        np.hypot(timeline.sigma, _ROUNDNESS * np.ptp(change)),
        np.hypot(timeline.acceleration_sigma[is_measured], 5 * _ROUNDNESS * np.abs(pulls).max(initial=0)),
    )
    design, data = np.hstack([of_periods, of_accelerations]) / sigma[:, None], np.append(change, pulls) / sigma
    normal = design.transpose(0, 2, 1) @ design + np.eye(3) / 0.003**2  # No orbit is much faster than that.
    terms = np.linalg.solve(normal, (data @ design)[..., None])
    return ((design @ terms - data[:, None]) ** 2).sum(axis=(1, 2)) + (terms**2).sum(axis=(1, 2)) / 0.003**2, terms[
        ..., 0
    ]
