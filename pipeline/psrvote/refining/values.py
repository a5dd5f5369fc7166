"""A candidate's numbers as one record, which kernels read and write. NaN stands for what is not known."""

from typing import Any

import numpy as np

from psrvote.candidate import Candidate

STATED = (
    *("file_period_s", "file_dm", "file_snr", "file_p_dot", "file_p_dot_dot", "epoch", "lost_ephemeris"),
    *("ra_deg", "dec_deg", "mjd", "duration_s", "frame", "in_bytes"),
)
"""What the file says. `in_bytes`: it has only panels, and such formats stretch each row to bytes."""

FOUND = (
    *("period_s", "p_dot", "p_dot_dot", "dm", "period_sigma_s", "p_dot_sigma", "dm_sigma"),
    *("snr", "duty_cycle", "file_pulses", "time_focus", "band_focus"),
)
"""The fields of `Refined` that have these names."""

_WORKED_OUT = ("acceleration_m_s2", "low_mhz", "high_mhz", "clearer_in_band", "lone_variance")

VALUES = np.dtype([(name, np.float64) for name in (*STATED, *FOUND, *_WORKED_OUT)], align=True)

Values = Any
"""A record of `VALUES`. In a kernel, its fields are attributes."""

_NOT_YET = (np.nan,) * (len(FOUND) + len(_WORKED_OUT))


def stated_by(candidate: Candidate, in_bytes: bool) -> tuple[float | None, ...]:
    """A record that has only what the file says."""
    return (
        candidate.period_s,
        candidate.dm,
        candidate.snr,
        candidate.p_dot,
        candidate.p_dot_dot,
        candidate.epoch,
        candidate.lost_ephemeris,
        candidate.ra_deg,
        candidate.dec_deg,
        candidate.mjd,
        candidate.duration_s,
        candidate.frame,
        in_bytes,
        *_NOT_YET,
    )
