"""From a telescope's frame to that of the solar system's barycentre."""

import math
import re
from typing import NamedTuple

import erfa
import numpy as np

from psrvote.candidate import LIGHT_M_S
from psrvote.sky import DAY_S, directions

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
_SITE_OF = {name: place for names, place in _SITES.items() for name in names.split()}
_TT_AHEAD_S = 69.0  # Of UTC, to within the few seconds that matter nothing here.


class Motion(NamedTuple):
    """The telescope's, towards the source."""

    speed: float
    """Over that of light."""

    acceleration: float
    """The change of `speed` in a second."""

    ahead_s: float
    """How much later the same pulse passes the barycentre, by its clock."""


def knows_site(telescope: str) -> bool:
    return _site(telescope) is not None


def motion_of(telescope: str, mjd: float, ra_deg: float, dec_deg: float) -> Motion:
    """A telescope that is not known is put at the Earth's centre, which is wrong by up to 1.5 parts in a million."""
    towards, times = directions(ra_deg, dec_deg), mjd + np.array([-30, 0, 30]) / DAY_S
    _, earth = erfa.ufunc.epv00(erfa.DJM0, times + _TT_AHEAD_S / DAY_S)[:2]
    speeds = earth["v"] @ towards * erfa.DAU / DAY_S
    if site := _site(telescope):
        turned = erfa.pvtob(*map(math.radians, site), 0, 0, 0, 0, erfa.era00(erfa.DJM0, times))
        speeds += turned["v"] @ towards
    ahead_s = earth["p"][1] @ towards * erfa.DAU / LIGHT_M_S + _TT_AHEAD_S
    return Motion(speeds[1] / LIGHT_M_S, (speeds[2] - speeds[0]) / 60 / LIGHT_M_S, ahead_s)


def _site(telescope: str) -> tuple[float, float] | None:
    return _SITE_OF.get(re.sub(r"[^a-z]", "", telescope.lower()))
