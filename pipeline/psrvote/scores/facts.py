"""What is kept of every candidate, whatever the score set."""

import math

from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate
from psrvote.scores.physical import PHYSICAL
from psrvote.scores.score_set import Scores

FACTS = ("period_s", "dm", "snr", "duty_cycle", "ra_deg", "dec_deg", "mjd", "duration_s", "low_mhz", "high_mhz")

_SNR, _DUTY_CYCLE = map(PHYSICAL.columns.index, ("snr", "duty_cycle"))


def facts_of(candidate: Candidate, physical: Scores | None = None) -> tuple[float | None, ...]:
    """In the order of `FACTS`. The physical scores are worked out unless they are given."""
    try:
        physical = PHYSICAL.row(candidate) if physical is None else physical
        snr, duty_cycle = physical.item(_SNR), physical.item(_DUTY_CYCLE)
    except BadCandidate:
        snr = duty_cycle = math.nan
    band = candidate.frequencies_mhz
    low, high = (None, None) if band is None else (band.item(0), band.item(-1))
    return (
        candidate.period_s,
        candidate.dm,
        snr,
        duty_cycle,
        candidate.ra_deg,
        candidate.dec_deg,
        candidate.mjd,
        candidate.duration_s,
        low,
        high,
    )
