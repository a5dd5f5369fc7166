"""From the offsets that a search has found, in turns, to a period and a DM."""

import math

from psrvote.candidate import LIGHT_M_S, inverse_spin, spin_after
from psrvote.kernels.compiled import kernel
from psrvote.refining.track import BEND, DRIFT, JERK, Fit, is_fitted
from psrvote.refining.values import Values

_ROUNDING = 1e-9

_FEWEST_TURNS = 5
"""With fewer in the observation, a turn of drift is no small correction, and the header is probably damaged."""


@kernel
def correct_dm(values: Values, sweep: Fit, dm_per_turn: float) -> None:
    dm = values.file_dm + dm_per_turn * sweep.offsets[0]
    values.dm = 0.0 if dm < _ROUNDING * abs(values.file_dm) else dm
    values.dm_sigma = dm_per_turn * math.sqrt(sweep.variances[0])


@kernel
def correct_spin(values: Values, timing: Fit) -> None:
    """Write the file's spin, carried to the middle of the observation, corrected, and at its fundamental."""
    values.period_s, values.p_dot, values.p_dot_dot = values.file_period_s, values.file_p_dot, values.file_p_dot_dot
    if values.duration_s >= _FEWEST_TURNS * values.file_period_s:
        _correct_at_middle(values, timing)
    values.acceleration_m_s2 = LIGHT_M_S * values.p_dot / values.period_s
    values.period_s /= values.file_pulses
    values.p_dot /= values.file_pulses
    values.p_dot_dot /= values.file_pulses
    values.period_sigma_s /= values.file_pulses
    values.p_dot_sigma /= values.file_pulses


@kernel
def _correct_at_middle(values: Values, timing: Fit) -> None:
    duration = values.duration_s
    f0, f1, f2 = inverse_spin((values.period_s, _or_zero(values.p_dot), _or_zero(values.p_dot_dot)))
    if f1 and values.epoch != 0.5:
        f0, f1, f2 = spin_after((f0, f1, f2), (0.5 - values.epoch) * duration)
        if not abs(f0 * values.period_s - 1) < 1 / _FEWEST_TURNS:
            values.p_dot = values.p_dot_dot = math.nan
            return
        values.period_s, values.p_dot, _ = inverse_spin((f0, f1, f2))
    if not is_fitted(timing):
        return

    drift, bend, jerk = timing.offsets
    variance = timing.variances[DRIFT]
    if jerk:  # Its shape slopes in the middle.
        drift -= 1.2 * jerk
        variance += 1.2 * (1.2 * timing.variances[JERK] - 2 * timing.drift_with_jerk)
    corrected = f0 - drift / duration, f1 - 8 * bend / duration**2, f2 - 48 * jerk / duration**3
    values.period_s, p_dot, p_dot_dot = inverse_spin(corrected)
    if values.lost_ephemeris:  # What it did to the period after the start is unknown, and may be large.
        return
    # A pulse that comes a turn later over the observation has a period that is longer by this.
    per_turn = values.period_s**2 / duration
    values.p_dot, values.p_dot_dot = p_dot, p_dot_dot or values.p_dot_dot
    values.period_sigma_s = per_turn * math.sqrt(variance)
    values.p_dot_sigma = 8 * math.sqrt(timing.variances[BEND]) * per_turn / duration


@kernel
def _or_zero(value: float) -> float:
    return 0.0 if math.isnan(value) else value
