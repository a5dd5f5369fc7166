"""A simulated survey as a table: what a search would measure of each source, beside the truth."""

import math

import numpy as np
import pyarrow as pa

from psrvote.candidate import LIGHT_M_S, Frame
from psrvote.simulate.chance import Chance
from psrvote.simulate.pointings.plan import SurveyPlan
from psrvote.simulate.pointings.schedule import Schedule
from psrvote.simulate.pointings.sources import KINDS, NOISE, PULSAR, Columns, Sources

_OF_PULSARS = ("true_p_dot", "true_ra_deg", "true_dec_deg", "true_orbit_days", "true_a1_s", "true_node_mjd")
_DEFAULTS = {
    **dict.fromkeys(("numerator", "denominator"), 1),
    **dict.fromkeys(("in_cluster", "known"), False),
    **dict.fromkeys(_OF_PULSARS, np.nan),
    "true_acceleration_m_s2": 0.0,
}
_TIMING = 0.6  # A pulse's time is good to this many widths, over its S/N.


def draw_detections(plan: SurveyPlan, seed: int = 0) -> pa.Table:
    """A row for each candidate of a whole survey, in the order of time, with its measured values and its truth."""
    return detections_of(Schedule.draw(plan, Chance(seed, 0)), seed)


def detections_of(schedule: Schedule, seed: int) -> pa.Table:
    plan, chance = schedule.plan, Chance(seed, 1)
    parts = [_found(rows, plan.threshold_snr, chance) for rows in Sources(schedule, chance).all()]
    # Within a beam they are shuffled, so that a row's place tells nothing of its kind.
    day, field, beam = (np.concatenate([part[name] for part in parts]) for name in ("day", "field", "beam"))
    order = np.argsort((day * plan.fields + field) * plan.beams + beam + chance.random(len(day)))
    rows = {name: np.concatenate([part.pop(name) for part in parts])[order] for name in sorted(parts[0])}

    beams = schedule.on_the_sky(np.arange(plan.fields)[:, None], schedule.tiling)
    rows["ra_deg"], rows["dec_deg"] = beams[rows["field"], rows["beam"]].T
    rows["mjd"] = schedule.mjd[rows["field"], rows["day"]]
    rows["label"] = (rows["kind"] == KINDS.index(PULSAR)).astype(np.int8)
    rows["kind"] = pa.DictionaryArray.from_arrays(rows["kind"].astype(np.int8), KINDS)
    return pa.table(_measured(rows, schedule, chance) | rows)


def _found(rows: Columns, threshold_snr: float, chance: Chance) -> Columns:
    """The rows that noise leaves above the search's threshold, with every column."""
    count = len(rows["source"])
    if rows["kind"] == NOISE:
        snr = np.sqrt(threshold_snr**2 + 2 * chance.exponential(size=count))  # A Gaussian's tail.
    else:
        snr = rows["true_snr"] + chance.normal(size=count)
    usual = {"apparent_period_s": rows["true_period_s"], "duty_cycle": rows["true_duty_cycle"]}
    rows = _DEFAULTS | usual | rows | {"snr": snr, "kind": KINDS.index(rows["kind"])}
    found = np.flatnonzero(snr >= threshold_snr)
    return {name: np.broadcast_to(values, count)[found] for name, values in rows.items()}


def _measured(rows: Columns, schedule: Schedule, chance: Chance) -> Columns:
    """The rest of a run's `FACTS`, with the errors of a least-squares fit to the pulse's times of arrival."""
    observation, count = schedule.observation, len(rows["snr"])
    period_s, duration_s = rows["apparent_period_s"], observation.duration_s
    timing_s = _TIMING * rows["duty_cycle"] * period_s / rows["snr"]
    period_sigma_s = math.sqrt(12) * timing_s * period_s / duration_s
    p_dot_sigma = math.sqrt(720) * timing_s * period_s / duration_s**2
    dm_sigma = math.sqrt(12) * timing_s / observation.sweep_s
    p_dot = chance.normal(rows["true_acceleration_m_s2"] * period_s / LIGHT_M_S, p_dot_sigma)
    period_s, dm = chance.normal(period_s, period_sigma_s), np.abs(chance.normal(rows["true_dm"], dm_sigma))
    return {
        "period_s": period_s,
        "dm": dm,
        "p_dot": p_dot,
        "acceleration_m_s2": LIGHT_M_S * p_dot / period_s,
        "period_sigma_s": period_sigma_s,
        "dm_sigma": dm_sigma,
        "p_dot_sigma": p_dot_sigma,
        "duration_s": np.full(count, duration_s, float),
        "low_mhz": np.full(count, observation.frequencies_mhz[0]),
        "high_mhz": np.full(count, observation.frequencies_mhz[-1]),
        "frame": np.full(count, Frame.BARYCENTRIC, float),
        "file_period_s": period_s,
        "file_dm": dm,
        "file_p_dot": p_dot,
        "file_snr": rows["snr"],
        "file_pulses": np.full(count, np.nan),
    }
