"""What sifting knows of a candidate, and how far each value can be trusted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Flags, Integers, Reals
from psrvote.candidate import DISPERSION, Candidate
from psrvote.scores.examining import refine
from psrvote.scores.facts import FACTS, facts_of
from psrvote.sky import directions

EARTH_DOPPLER = 1.05e-4
"""The Earth's speed over that of light. Some files give a topocentric period and do not say so."""

MAX_DRIFT_TURNS = 0.5
"""A fold that drifts by more over the observation shows no pulse."""

_MIN_DRIFT_TURNS = 0.1  # Searches step the frequency by about this, and some folds are not refined.
_LEAST_DRIFT_TURNS = 0.015
_APERTURE_M = 30.0
_MAX_BEAM_RAD = np.radians(4)
_LIGHT_M_MHZ = 299.792458

# Stand-ins for what a file does not say.
_USUAL_DURATION_S = 300.0
_USUAL_DUTY_CYCLE = 0.1
_USUAL_MHZ = 600.0


@dataclass(frozen=True)
class Signals:
    """One entry for each candidate in each array. NaN stands for what a file does not say."""

    period_s: Reals
    dm: Reals
    ra_deg: Reals
    dec_deg: Reals
    mjd: Reals
    duration_s: Reals

    low_mhz: Reals
    """The centre of the lowest sub-band."""

    high_mhz: Reals
    snr: Reals
    duty_cycle: Reals

    file_pulses: Reals | None = None
    """Where it is not NaN, refining has made sure that the period is no multiple of the true one."""

    @classmethod
    def of(cls, candidates: Iterable[Candidate]) -> "Signals":
        """Those of some candidates, refined."""
        facts = [facts_of(refine(candidate)) for candidate in candidates]
        return cls.from_facts(np.array(facts, np.float64).reshape(-1, len(FACTS)))

    @classmethod
    def from_facts(cls, facts: Reals) -> "Signals":
        """From a row of `FACTS` for each candidate."""
        return cls.from_columns(dict(zip(FACTS, facts.T.copy(), strict=True)))

    @classmethod
    def from_columns(cls, columns: Mapping[str, ArrayLike]) -> "Signals":
        """From a table or a mapping, whose other columns are ignored."""
        return cls(**{field.name: np.asarray(columns[field.name]) for field in fields(cls)})

    def plausible(self) -> "Signals":
        """A copy with NaN for what no observation gives, such as a damaged header's or a table's stray values."""
        columns = {name: np.where(np.abs(values) < 1e9, values, np.nan) for name, values in self._columns()}
        for name in ("period_s", "duration_s", "low_mhz", "high_mhz"):
            columns[name] = _positive_or(columns[name], np.nan, least=1e-9)
        return Signals(**columns)

    def __len__(self) -> int:
        return len(self.period_s)

    def __getitem__(self, rows: slice | Integers | Flags) -> "Signals":
        return Signals(**{name: values[rows] for name, values in self._columns()})

    def are_placed(self) -> Flags:
        """Which have a position."""
        return np.isfinite(self.ra_deg) & np.isfinite(self.dec_deg)

    def directions(self) -> Reals:
        return directions(self.ra_deg, self.dec_deg)

    def beam_radius(self) -> Reals:
        """The first null of a small dish, in radians. Files do not give the size of their own beam."""
        centre_mhz = _positive_or((self.low_mhz + self.high_mhz) / 2, _USUAL_MHZ)
        return np.minimum(1.22 * _LIGHT_M_MHZ / centre_mhz / _APERTURE_M, _MAX_BEAM_RAD)

    def turns(self) -> Reals:
        """The rotations in the observation."""
        return _positive_or(self.duration_s, _USUAL_DURATION_S) / self.period_s

    def period_error(self) -> Reals:
        """The fractional change of period that moves the pulse by its own width over the observation."""
        return np.clip(self._width_turns(), _MIN_DRIFT_TURNS, MAX_DRIFT_TURNS) / self.turns()

    def dm_per_turn(self) -> Reals:
        """The change of DM that delays the band's foot by a period against its top; NaN with no band."""
        with np.errstate(divide="ignore", invalid="ignore"):
            sweep_s = DISPERSION * (self.low_mhz**-2.0 - self.high_mhz**-2.0)
        return self.period_s / _positive_or(sweep_s, np.nan)

    def dm_error(self) -> Reals:
        """The change of DM that smears the pulse by its own width, or a tenth of the DM with no band."""
        return _positive_or(self._width_turns() * self.dm_per_turn(), 0.1 * np.abs(self.dm))

    def period_sigma(self) -> Reals:
        """The standard error of the period as a share of it, whether or not the fold was strong enough to fit it."""
        return self._drift_sigma() / self.turns()

    def dm_sigma(self) -> Reals:
        """The same for the DM, in its own unit."""
        return _positive_or(self._drift_sigma() * self.dm_per_turn(), 0.1 + 0.03 * np.abs(self.dm))

    def _drift_sigma(self) -> Reals:
        """In turns from end to end. However bright a pulse is, its bins and its own changes set a limit."""
        width = np.minimum(_positive_or(self.duty_cycle, _USUAL_DUTY_CYCLE), 0.5)
        snr = np.fmax(self.snr, 4)
        # Near the noise, a fit slides to a peak of that, and takes the pulse for narrower than it is.
        return np.hypot(np.hypot(_LEAST_DRIFT_TURNS, 2 * width / snr), 0.03 * (6 / snr) ** 3)

    def _columns(self) -> list[tuple[str, Reals]]:
        return [(name, values) for name, values in vars(self).items() if values is not None]

    def _width_turns(self) -> Reals:
        # A bright pulse is placed to a fraction of its width, until its own shape sets the limit.
        sharpening = 15 / np.clip(np.nan_to_num(self.snr), 15, 30)
        return _positive_or(self.duty_cycle, _USUAL_DUTY_CYCLE) * sharpening


def _positive_or(values: Reals, otherwise: float | Reals, least: float = 0) -> Reals:
    return np.where(values > least, values, otherwise)
