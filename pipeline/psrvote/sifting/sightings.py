"""Within each pointing: a *sighting* is one source's detections there, in any beam and at any harmonic."""

import numpy as np

from psrvote.arrays import Flags, Integers, Reals
from psrvote.sifting.beams import BEAMS_FITTED, FIT_FIELDS, fit_beams
from psrvote.sifting.coincidence import FRACTIONS
from psrvote.sifting.detections import DETECTION, LIKED, Records, are_placed, extended, joined, with_fields
from psrvote.sifting.linking import CLUSTER_DM_LEAST, CLUSTER_DM_SHARE, IN_ONE_POINTING, link
from psrvote.sifting.nearby import cubes, in_pointings
from psrvote.sky import DAY_S, directions

SIGHTING = with_fields(
    DETECTION,
    ("pointing", "i8"),  # The same in every part of a run; -1 with no date and no position.
    ("head", "i8"),  # The row of the sighting's brightest detection.
    *((name, "i2") for name in ("numerator", "denominator")),  # Its period over the head's.
    ("density", "f4"),  # The share of its pointing that looks as good, for each e-fold around its period.
    ("dm_density", "f4"),  # The share of its pointing's noise for each unit of DM around its own.
    ("mates", "f4"),  # How many other pulsars here share its DM.
    *FIT_FIELDS,
)
"""A detection, and what its pointing says of it. Only a head has the beams' fit."""

POINTING = np.dtype([("mjd", "f8"), ("sightings", "i4"), ("doubtful", "i4")])
"""How many of a pointing's sightings are not plainly pulsars, and how many of those come near to looking like one."""

DOUBTFUL, PLAIN = -3.0, 3.0
"""The log odds of a fold at those two points."""

_START_S = 20  # The beams of one pointing start within seconds of each other.
_SAME_BEAM_RAD = 2e-6
_EFOLDS_A_BIN = 0.25
_USUAL_DENSITY, _MOST_DENSITY = 0.15, 1.0
_USUAL_WEIGHT = 10  # What is usual counts for so many candidates of a pointing's own.


def find_sightings(detections: Records) -> tuple[Records, Records]:
    """The records of `SIGHTING`, in no set order, and those of `POINTING`."""
    seen = extended(detections, SIGHTING)
    seen["head"], seen["numerator"], seen["denominator"], seen["beams"] = seen["row"], 1, 1, 1
    seen["pointing"], start = _pointings(seen)
    seen["mjd"] = start
    alone = seen.compress(seen["pointing"] < 0)
    if len(alone) == len(seen):
        return seen, np.zeros(0, POINTING)
    seen = seen.compress(seen["pointing"] >= 0)
    pointing = np.unique(seen["pointing"], return_inverse=True)[1]
    order, nearby = in_pointings(seen, pointing, BEAMS_FITTED)
    seen, pointing = seen.take(order), pointing[order]

    _measure_chance(seen, pointing, np.ones(len(seen), bool))
    links = link(seen, nearby, np.lexsort((seen["row"], -seen["snr"], pointing)), IN_ONE_POINTING)
    seen["head"] = seen["row"][links.head]
    seen["numerator"], seen["denominator"] = FRACTIONS[links.fraction].T
    is_head = seen["head"] == seen["row"]
    _measure_chance(seen, pointing, is_head)  # Again, now that one source in many beams counts once.
    fit_beams(seen, nearby, links, pointing)
    return joined(SIGHTING, [seen, alone]), _count_doubtful(seen, links.head, is_head)


def heads_of(seen: Records) -> Integers:
    """Where each detection's head is among some whole sightings."""
    head, members = np.arange(len(seen)), np.flatnonzero(seen["head"] != seen["row"])
    by_row = np.argsort(seen["row"]) if len(members) else members
    head[members] = by_row[np.searchsorted(seen["row"][by_row], seen["head"][members])]
    return head


def _pointings(seen: Records) -> tuple[Integers, Reals]:
    """Each detection's pointing, and when that began. With no date, each position is a pointing."""
    number, start = np.full(len(seen), -1), np.full(len(seen), np.nan)
    dated = np.flatnonzero(np.isfinite(seen["mjd"]))
    times, which = np.unique(seen["mjd"][dated], return_inverse=True)
    is_first = np.diff(times, prepend=-1) > _START_S / DAY_S
    start[dated] = times[is_first][np.cumsum(is_first) - 1][which]
    # A search of the first half of an observation finds a binary at another period than one of the whole.
    length = np.log2(np.nan_to_num(seen["duration_s"][dated]).clip(1)) * 2 + 0.37
    number[dated] = (start[dated] * DAY_S).astype(np.int64) * 128 + 2 * length.astype(np.int64)
    undated = np.flatnonzero(np.isnan(seen["mjd"]) & are_placed(seen))
    number[undated] = cubes(directions(seen["ra_deg"][undated], seen["dec_deg"][undated]), 2 * _SAME_BEAM_RAD) * 2 + 1
    return np.where(seen["period_s"] > 0, number, -1), start


def _measure_chance(seen: Records, pointing: Integers, chosen: Flags) -> None:
    """Set the `density` and `dm_density` of the chosen detections, from the others among them in their pointing."""
    pointing, fold = pointing[chosen], seen["fold"][chosen]
    count = np.bincount(pointing)
    others = count[pointing] - 1
    bins = (np.log(seen["period_s"][chosen]) / _EFOLDS_A_BIN + 128).astype(np.int64)
    _, which, alike = np.unique(pointing * 256 + bins, return_inverse=True, return_counts=True)
    density = ((alike[which] - 1) / _EFOLDS_A_BIN + _USUAL_WEIGHT * _USUAL_DENSITY) / (others + _USUAL_WEIGHT)

    # A pulsar's detection is more often than chance among the best of its pointing.
    merit = pointing * 64.0 - fold
    in_order = np.sort(merit)
    as_good = np.searchsorted(in_order, merit, "right") - (np.cumsum(count) - count)[pointing]
    seen["density"][chosen] = np.minimum(density, _MOST_DENSITY) / (0.5 + 0.25 / np.sqrt(as_good / (others + 1)))

    dm, sigma = np.nan_to_num(seen["dm"][chosen]).clip(0, 1e4), np.nan_to_num(seen["dm_sigma"][chosen], nan=1)
    is_noise, key = fold < LIKED, pointing * 65536.0 + dm
    noise, rivals = np.sort(key[is_noise]), np.bincount(pointing, is_noise)[pointing] - is_noise
    usual, densities = 1 / (4 * (dm + 5)), []
    # A cluster's search may try only a few DMs, so the noise is counted both closely and widely.
    for window in 2 * sigma, 2 * (sigma + CLUSTER_DM_LEAST + CLUSTER_DM_SHARE * dm):
        window = window.clip(1e-3, 1e4)
        found = np.searchsorted(noise, key + window, "right") - np.searchsorted(noise, key - window) - is_noise
        densities.append((found / (2 * window) + _USUAL_WEIGHT * usual) / (rivals + _USUAL_WEIGHT))
    seen["dm_density"][chosen] = np.maximum(*densities)


def _count_doubtful(seen: Records, head: Integers, is_head: Flags) -> Records:
    best = seen["fold"].copy()
    np.maximum.at(best, head, best.copy())
    counted = is_head & np.isfinite(seen["mjd"]) & (best < PLAIN) & (seen["pulsar"] < 0)
    starts = np.unique(seen["mjd"][np.isfinite(seen["mjd"])])
    which = np.searchsorted(starts, seen["mjd"][counted])
    pointings = np.zeros(len(starts), POINTING)
    pointings["mjd"], pointings["sightings"] = starts, np.bincount(which, minlength=len(starts))
    pointings["doubtful"] = np.bincount(which, best[counted] > DOUBTFUL, minlength=len(starts))
    return pointings
