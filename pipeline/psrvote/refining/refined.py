"""The best version of a candidate."""

from dataclasses import dataclass, field

from psrvote.candidate import Candidate, Panel


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Refined(Candidate):
    """The best version of a candidate's signal. Its period and derivatives hold at the middle of the observation.

    `profile` is in units of a bin's noise. An uncertainty is one standard deviation, and is None where
    nothing was fitted: the file lacks what that takes, or shows no pulse.
    """

    snr: float
    """That of the best boxcar."""

    duty_cycle: float
    """That boxcar's width, in turns."""

    period_sigma_s: float | None = None
    p_dot_sigma: float | None = None
    dm_sigma: float | None = None

    file_pulses: int = 1
    """How many pulses the file's fold shows in a turn. `period_s` and the panels are those of one."""

    time_focus: float = 1.0
    """The share of the pulse's S/N that the time–phase panel has kept. With no cube, a wrong DM smears it for good."""

    band_focus: float = 1.0

    file_period_s: float
    """As the file gave it, like the next three."""

    file_dm: float | None = None
    file_snr: float | None = None
    file_p_dot: float | None = None

    weights: Panel | None = field(default=None, repr=False)
    """What cleaning has left of each cell of a cube: 1 for all of it, and 0 for one that was zapped."""
