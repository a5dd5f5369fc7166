"""Where telescopes are, and how they move against the solar system's barycentre."""

import math
import re
from typing import NamedTuple

import erfa
import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Reals
from psrvote.candidate import LIGHT_M_S
from psrvote.sky import DAY_S, directions


class Site(NamedTuple):
    """A telescope's place on the Earth."""

    name: str
    """As tempo2 knows it."""

    longitude_deg: float
    """East of Greenwich."""

    latitude_deg: float
    height_m: float = 0


# East longitude and latitude in degrees, under the names that files give.
_SITES = {
    "parkes pks murriyang": (148.264, -32.998),
    "meerkat": (21.444, -30.711),
    "gbt greenbank gb": (-79.840, 38.433),
    "effelsberg eff": (6.884, 50.525),
    "arecibo ao": (-66.753, 18.344),
    "fast": (106.857, 25.653),
    "gmrt ugmrt": (74.050, 19.097),
    "lofar": (6.870, 52.915),
    "jodrell jodrellbank lovell": (-2.309, 53.237),
    "nancay nrt nenufar": (2.197, 47.373),
    "wsrt": (6.604, 52.915),
    "mwa": (116.671, -26.703),
    "chime": (-119.624, 49.321),
    "vla": (-107.618, 34.079),
    "srt sardinia": (9.245, 39.493),
}
_SITE_OF = {name: Site(names.split()[0], *place) for names, place in _SITES.items() for name in names.split()}

_SUN_SHAPIRO_S = erfa.SRS * erfa.AULT
_SUN_LIMB = 1e-5  # 1 − cos of its angular radius.
_STEP_S = 30


def site_of(telescope: str | None) -> Site | None:
    """The site of a telescope as files spell it, or None if it is not known."""
    return _SITE_OF.get(re.sub(r"[^a-z]", "", (telescope or "").lower()))


def barycentric_delay_s(site: Site | None, mjd: ArrayLike, ra_deg: float, dec_deg: float) -> Reals:
    """What to add to a pulse's UTC at a site to get its TDB at the barycentre, dispersion apart.

    No site is the Earth's centre, which is wrong by up to 21 ms.
    """
    return _delay_s(site, np.asarray(mjd, float), 0, ra_deg, dec_deg)


def speed_towards(site: Site | None, mjd: ArrayLike, ra_deg: float, dec_deg: float) -> Reals:
    """A site's v/c towards a source at a UTC: it sees the barycentric frequency times 1 + v/c.

    No site is the Earth's centre, which is wrong by up to 1.6 parts in a million.
    """
    mjd = np.asarray(mjd, float)
    before, after = (_delay_s(site, mjd, later_s, ra_deg, dec_deg) for later_s in (-_STEP_S, _STEP_S))
    return (after - before) / (2 * _STEP_S)


def _delay_s(site: Site | None, mjd: Reals, later_s: float, ra_deg: float, dec_deg: float) -> Reals:
    """The delay some seconds after each MJD, with no leap second in between."""
    # The bare ufuncs do not warn of years for which leap seconds are not yet known.
    leap_s = erfa.ufunc.dat(*erfa.ufunc.jd2cal(erfa.DJM0, mjd)[:4])[0]
    day, utc = erfa.DJM0 + np.floor(mjd), mjd % 1 + later_s / DAY_S
    tt = utc + (leap_s + erfa.TTMTAI) / DAY_S
    from_sun, from_barycentre, _ = erfa.ufunc.epv00(day, tt)
    towards = directions(ra_deg, dec_deg)
    ahead_m = from_barycentre["p"] @ towards * erfa.DAU
    if site:
        place = erfa.gd2gc(erfa.WGS84, math.radians(site.longitude_deg), math.radians(site.latitude_deg), site.height_m)
        ahead_m += erfa.c2t00b(day, tt, day, utc, 0, 0) @ towards @ place  # UTC for UT1 costs 1.4 µs at most.
    past_sun = np.maximum(erfa.pm(from_sun["p"]) + from_sun["p"] @ towards, _SUN_LIMB)
    clocks_s = leap_s + erfa.TTMTAI + erfa.dtdb(day, tt, 0, 0, 0, 0)
    return clocks_s + ahead_m / LIGHT_M_S + _SUN_SHAPIRO_S * np.log(past_sun)
