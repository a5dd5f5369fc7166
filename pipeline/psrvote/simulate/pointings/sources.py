"""What a simulated survey's beams receive: pulsars, decoys, noise and interference, before any error of measurement."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from psrvote.arrays import Flags, Integers, Reals
from psrvote.candidate import LIGHT_M_S
from psrvote.simulate.chance import Chance
from psrvote.simulate.fold import gaussian
from psrvote.simulate.pointings.plan import Pulsars
from psrvote.simulate.pointings.schedule import FIRST_MJD, Schedule
from psrvote.sky import DAY_S

Columns = dict[str, Any]
"""By name, an array with an entry for each row, or one value for all."""

KINDS = PULSAR, DECOY, NOISE, INTERFERENCE = "pulsar", "decoy", "noise", "interference"

_MILLISECOND_SHARE = 0.4
_SLOWEST_RECYCLED_S = 0.03
_SUN_S = 4.925491e-6  # GM/c³
_PULSAR_SUNS = 1.4
_FAINTEST_SNR = 2  # Under this it would be the noise that a search found.
_WANDER = 1e-6  # Of a transmitter's frequency, between pointings.


@dataclass
class Sources:
    """Draws each kind of source as rows, one for each beam and day that receives it, and numbers the sources."""

    schedule: Schedule
    chance: Chance
    drawn: int = 0

    def __post_init__(self) -> None:
        self.plan = self.schedule.plan
        self.cluster_dms = self._dms(self.plan.clusters)

    def all(self) -> Iterator[Columns]:
        plan = self.plan
        for pulsars in plan.pulsars:
            yield from self._pulsars(pulsars)
        yield self._decoys(plan.decoys)
        yield self._noise(plan.noise)
        pointings = plan.fields * plan.days
        local = np.arange(plan.local_interference)
        yield self._interference(len(local), local, self.chance.integers(pointings, size=len(local)))
        is_on = self.chance.random((plan.shared_interference, pointings)) < plan.shared_pointings
        yield self._interference(len(is_on), *np.nonzero(is_on))

    def _pulsars(self, pulsars: Pulsars) -> Iterator[Columns]:
        chance, plan, schedule, count = self.chance, self.plan, self.schedule, pulsars.count
        field = chance.integers(plan.clusters if pulsars.in_clusters else plan.fields, size=count)
        offsets = schedule.draw_offsets(chance, count)
        sources = self._pulsar_like(count, pulsars.period_s, 0.95 if pulsars.in_clusters else _MILLISECOND_SHARE)
        if pulsars.in_clusters:
            sources["true_dm"] = self.cluster_dms[field] * chance.lognormal(0, plan.cluster_dm_spread, count)
        is_recycled = sources["true_period_s"] < _SLOWEST_RECYCLED_S
        sources["true_p_dot"] = np.where(is_recycled, 2e-20, 2e-15) * 10 ** chance.normal(0, 0.9, count)
        sources["true_ra_deg"], sources["true_dec_deg"] = schedule.on_the_sky(field, offsets).T
        sources |= self._orbits(pulsars) | {"field": field, "known": chance.random(count) < pulsars.known_share}

        snr = self._log_uniform(pulsars.snr, count)[:, None] * schedule.gains(offsets)
        is_on = chance.random((count, plan.days)).argsort(axis=1) < (pulsars.days or plan.days)
        for day in range(plan.days):
            strength = is_on[:, day] * 10 ** chance.normal(0, pulsars.scintillation_dex, count)
            today = sources | _spin(sources, schedule.mjd[field, day] + plan.duration_s / DAY_S / 2)
            for a, b in _fractions(pulsars.harmonics):
                # Such a fold holds every b-th harmonic of the pulse. Searches seldom stop at a multiple.
                duty_cycle = sources["true_duty_cycle"]
                share = gaussian(duty_cycle * (b - 1)) / math.sqrt(a * b) * (chance.random(count) < a**-2.0)
                expected = snr * (strength * share)[:, None]
                pulsar, beam = np.nonzero(expected >= _FAINTEST_SNR)
                rows = _take(today, pulsar)
                yield rows | {
                    "kind": PULSAR,
                    "in_cluster": pulsars.in_clusters,
                    "day": day,
                    "beam": beam,
                    "numerator": a,
                    "denominator": b,
                    "true_snr": expected[pulsar, beam],
                    "apparent_period_s": rows["apparent_period_s"] * a / b,
                    "duty_cycle": np.minimum(duty_cycle[pulsar] * b / a, 0.4),
                }

    def _orbits(self, pulsars: Pulsars) -> Columns:
        """Circular orbits at any inclination; NaN for an isolated pulsar."""
        chance, count = self.chance, pulsars.count
        days = np.where(
            chance.random(count) < pulsars.binary_share, self._log_uniform(pulsars.orbit_days, count), np.nan
        )
        companion = self._log_uniform(pulsars.companion_suns, count)
        total = companion + _PULSAR_SUNS
        separation_s = np.cbrt(_SUN_S * total * (days * DAY_S / (2 * np.pi)) ** 2)
        return {
            "true_orbit_days": days,
            "true_a1_s": separation_s * companion / total * np.sqrt(1 - chance.random(count) ** 2),
            "true_node_mjd": FIRST_MJD + days * chance.random(count),
        }

    def _decoys(self, count: int) -> Columns:
        """Like pulsars in every way, but each is in one beam on one day."""
        snr = self._log_uniform(self.plan.decoy_snr, count)
        return self._anywhere(self._pulsar_like(count, None, _MILLISECOND_SHARE)) | {"kind": DECOY, "true_snr": snr}

    def _noise(self, count: int) -> Columns:
        """A Fourier search's trials are even in frequency, and a fast-folding search adds long periods."""
        chance = self.chance
        periods = np.where(
            chance.random(count) < 0.6, 1 / chance.uniform(1, 1000, count), self._log_uniform((1e-3, 5), count)
        )
        sources = {
            "source": self._numbers(count),
            "true_period_s": periods,
            "true_dm": self._log_uniform((2, 1000), count),
            "true_duty_cycle": self._log_uniform((0.03, 0.3), count),
        }
        return self._anywhere(sources) | {"kind": NOISE, "true_snr": 0.0}

    def _interference(self, count: int, signal: Integers, pointing: Integers) -> Columns:
        """Each `signal` in most beams of its `pointing`, equally strong in all. It is steady at the telescope."""
        chance, plan, seen = self.chance, self.plan, len(signal)
        sources = {
            "source": self._numbers(count),
            "true_period_s": self._log_uniform((1e-3, 5), count),
            "true_duty_cycle": self._log_uniform((0.03, 0.3), count),
            "true_snr": self._log_uniform(plan.interference_snr, count),
        }
        rows = _take(sources, signal)
        rows["field"], rows["day"] = np.divmod(pointing, plan.days)
        doppler = self.schedule.doppler[rows["field"], rows["day"]]
        rows["apparent_period_s"] = rows["true_period_s"] * (1 + doppler) * chance.normal(1, _WANDER, seen)
        rows["true_snr"] = rows["true_snr"] * 10 ** chance.normal(0, 0.1, seen)
        # What leaks through dedispersion peaks at another DM in each pointing.
        leaks = chance.random(count) < 0.5
        rows["true_dm"] = leaks[signal] * self._log_uniform((2, 1000), seen)
        row, beam = np.nonzero(chance.random((seen, plan.beams)) < plan.interference_beams)
        return _take(rows, row) | {"kind": INTERFERENCE, "beam": beam}

    def _pulsar_like(self, count: int, period_s: tuple[float, float] | None, millisecond_share: float) -> Columns:
        chance = self.chance
        recycled, ordinary = (
            0.0014 + 0.003 * 10 ** chance.normal(0, 0.35, count),
            0.6 * 10 ** chance.normal(0, 0.36, count),
        )
        periods = np.where(chance.random(count) < millisecond_share, recycled, ordinary)
        if period_s:
            periods = self._log_uniform(period_s, count)
        widths = np.clip(0.03 * periods**-0.25 * 10 ** chance.normal(0, 0.2, count), 0.02, 0.3)
        return {
            "source": self._numbers(count),
            "true_period_s": periods,
            "true_dm": self._dms(count),
            "true_duty_cycle": widths,
        }

    def _anywhere(self, sources: Columns) -> Columns:
        """The sources, each in one beam on one day, and at a DM that the search of its field tried."""
        plan, count = self.plan, len(sources["source"])
        field, day, beam = (self.chance.integers(size, size=count) for size in (plan.fields, plan.days, plan.beams))
        if reach := plan.cluster_search_range:
            is_narrow: Flags = field < plan.clusters
            tried = self.chance.uniform(1 - reach, 1 + reach, is_narrow.sum())
            sources["true_dm"][is_narrow] = self.cluster_dms[field[is_narrow]] * tried
        return sources | {"field": field, "day": day, "beam": beam}

    def _numbers(self, count: int) -> Integers:
        self.drawn += count
        return np.arange(self.drawn - count, self.drawn)

    def _dms(self, count: int) -> Reals:
        return 100 * min(self.plan.centre_mhz / 1400, 1.5) ** 0.5 * 10 ** self.chance.normal(0, 0.35, count)

    def _log_uniform(self, ends: tuple[float, float], count: int) -> Reals:
        return ends[0] * (ends[1] / ends[0]) ** self.chance.random(count)


def _spin(pulsars: Columns, mjd: Reals) -> Columns:
    """Each pulsar's barycentric period and acceleration at its own time."""
    rate = 2 * np.pi / (pulsars["true_orbit_days"] * DAY_S)
    phase, speed = rate * (mjd - pulsars["true_node_mjd"]) * DAY_S, rate * pulsars["true_a1_s"]
    period_s = pulsars["true_period_s"] + pulsars["true_p_dot"] * (mjd - FIRST_MJD) * DAY_S
    return {
        "apparent_period_s": period_s * (1 + np.nan_to_num(speed * np.cos(phase))),
        "true_acceleration_m_s2": np.nan_to_num(-LIGHT_M_S * speed * rate * np.sin(phase)),
    }


def _fractions(harmonics: int) -> list[tuple[int, int]]:
    """The multiples of a period at which a search that sums so many harmonics may stop."""
    return [(a, b) for a in range(1, min(harmonics, 3) + 1) for b in range(1, harmonics + 1) if math.gcd(a, b) == 1]


def _take(columns: Columns, rows: Integers) -> Columns:
    return {name: values[rows] for name, values in columns.items()}
