"""Which candidates the survey itself shows to be false. `shown_false` is all that tuning asks of it."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Flags, Integers, Reals
from psrvote.columns import as_array
from psrvote.sifting.coincidence import dm_allowance, simplest_fraction
from psrvote.sifting.odds import AGAINST
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.signals import EARTH_DOPPLER
from psrvote.sky import directions

_SAME_PERIOD = 2 * EARTH_DOPPLER  # Barycentring spreads a steady signal on Earth so far.
_FAR_RAD, _FEWEST_FAR_APART = np.radians(10), 5
_SIDELOBE = 1 / 3  # Far sidelobes are much weaker than this, but a very bright fold's S/N is too low.


def shown_false(sifting: Sifting) -> Integers:
    """The store's rows of the candidates with a vote whose group is interference as no pulsar could seem to be."""
    is_false = as_array(sifting.groups["is_shown_false"]) | fill_the_sky(sifting.groups)
    return sifting.array("row")[is_false[sifting.group_numbers - 1] & (sifting.array("votes") > 0)]


def fill_the_sky(groups: pa.Table) -> Flags:
    """Which crowded groups have one period all over the sky, with no pulsar bright enough to explain that."""
    period_s, dm, snr = (as_array(groups[name]) for name in ("period_s", "dm", "snr"))
    towards = directions(groups["ra_deg"], groups["dec_deg"])
    is_open = as_array(pc.is_null(groups["known_pulsar"])) & np.isfinite(dm + towards[:, 0])
    rows = np.flatnonzero(is_open & (as_array(groups["odds_crowding"]) < AGAINST))
    rows = rows[np.argsort(period_s[rows])]
    is_false = np.zeros(len(groups), bool)
    for crowd in np.split(rows, np.flatnonzero(np.diff(np.log(period_s[rows])) > _SAME_PERIOD) + 1):
        if len(crowd) >= _FEWEST_FAR_APART:
            middle = np.quantile(dm[crowd], 0.5, method="nearest")
            is_at_its_dm = ~(np.abs(dm - middle) > 2 * dm_allowance(middle))
            ratios, brighter = period_s / np.median(period_s[crowd]), snr * _SIDELOBE / np.median(snr[crowd])
            is_explained = _has_a_source(ratios[is_at_its_dm], brighter[is_at_its_dm])
            crowd = crowd[brighter[crowd] <= 1]  # One that outshines the rest at a DM of its own may be a pulsar.
            is_false[crowd] = _are_far_apart(towards[crowd]) and not is_explained
    return is_false


def _are_far_apart(towards: Reals) -> bool:
    for _ in range(_FEWEST_FAR_APART - 1):
        towards = towards[np.linalg.norm(towards - towards[:1], axis=1) > _FAR_RAD]
    return len(towards) > 0


def _has_a_source(ratios: Reals, brighter: Reals) -> bool:
    """Whether a signal at one of these ratios of the period could, being so much brighter, show it in its sidelobes."""
    for ratio, margin in zip(ratios[brighter > 1], brighter[brighter > 1], strict=True):
        order = math.prod(simplest_fraction(ratio * (1 - 2 * _SAME_PERIOD), ratio * (1 + 2 * _SAME_PERIOD)))
        if 0 < order <= margin**2:  # Folded at a/b of its period, a pulsar keeps about 1/√(ab) of its S/N.
            return True
    return False
