"""A candidate's spin as its telescope saw it, which is what programs need to fold raw data without an ephemeris."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from psrvote.candidate import LIGHT_M_S, Frame
from psrvote.observatories import site_of
from psrvote.show.export.spin import SpinHistory
from psrvote.show.report.cards import Values, is_given
from psrvote.sky import DAY_S


class SeenSpin(NamedTuple):
    """A frequency in Hz, and its derivative."""

    f0: float
    f1: float

    @property
    def acceleration_m_s2(self) -> float:
        """Away from us, as PulsarX and PSRCHIVE count it."""
        return -self.f1 / self.f0 * LIGHT_M_S + 0  # Adding 0 makes −0 plain.


class AtTelescope(NamedTuple):
    """An observation by the telescope's clock, and how its candidates' periods become the telescope's."""

    start_mjd: float | None
    duration_s: float

    is_topocentric: bool = True
    """False if a barycentric period has to stay so, for want of a position or a date."""

    speed: float = 0
    """The v/c that the stored period has been corrected for, at the middle."""

    speed_per_s: float = 0

    @classmethod
    def of(cls, values: Values) -> "AtTelescope":
        """From a run's row. A period whose frame nobody gave is taken to be barycentric, as in par files."""
        names = "mjd", "duration_s", "ra_deg", "dec_deg", "frame"
        mjd, duration_s, ra, dec, frame = (values[name] if is_given(values[name]) else None for name in names)
        if mjd is None or not 0 < mjd < 1e6:
            return cls(None, duration_s or 0, frame == Frame.TOPOCENTRIC)
        if frame == Frame.TOPOCENTRIC or ra is None or dec is None:
            return cls(mjd, duration_s or 0, frame == Frame.TOPOCENTRIC)
        return _from_barycentre(values["telescope"], mjd, duration_s or 0, ra, dec, frame == Frame.BARYCENTRED)

    @property
    def middle_mjd(self) -> float | None:
        return None if self.start_mjd is None else self.start_mjd + self.duration_s / 2 / DAY_S

    def spin(self, period_s: float, p_dot: float) -> SeenSpin:
        """The spin at the middle, from a stored period and its derivative."""
        f0 = (1 + self.speed) / period_s
        return SeenSpin(f0, -p_dot * f0**2 + self.speed_per_s / period_s + 0)


@lru_cache(maxsize=1024)
def _from_barycentre(
    telescope: str | None, mjd: float, duration_s: float, ra_deg: float, dec_deg: float, is_barycentred: bool
) -> AtTelescope:
    frame = Frame.BARYCENTRED if is_barycentred else Frame.BARYCENTRIC
    steady = SpinHistory(mjd, np.linspace(0, duration_s or 1, 3), np.ones(3), frame)
    seen = steady.at_telescope(site_of(telescope), (ra_deg, dec_deg))
    (start_s, _, end_s), (first, middle, last) = seen.times_s.tolist(), seen.frequencies_hz.tolist()
    return AtTelescope(mjd + start_s / DAY_S, duration_s, True, middle - 1, (last - first) / (end_s - start_s))
