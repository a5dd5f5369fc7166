"""Pulsars at one place share a DM if they are in one cluster. A sighting at that DM may be another of them."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Flags, Integers, Reals
from psrvote.kernels.compiled import kernel
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.detections import Records, are_placed, are_undispersed
from psrvote.sifting.linking import CLUSTER_DM_LEAST, CLUSTER_DM_SHARE, WIDEST_SWING
from psrvote.sifting.nearby import Nearby, brightest_around
from psrvote.sifting.sightings import PLAIN
from psrvote.sky import directions

_IN_BEAM = 0.6  # Of `beam_radius`.
_LONE_SHARE = 0.03  # Of the new pulsars in a beam with one other, those that are at its DM.
_CLUSTER_WORTH = 3  # A pulsar that is known to be in a cluster says as much as this many that are not.


class _Pulsars(NamedTuple):
    """From south to north."""

    direction: Reals
    log_period: Reals
    dm: Reals
    worth: Reals

    known_as: Integers
    """Its place in the catalogue, or -1."""


class Neighbours(NamedTuple):
    """One entry for each sighting in each array."""

    log_odds: Reals

    mates: Reals
    """How many more pulsars share its DM than would by chance."""

    pulsar: Integers
    """The catalogue's pulsar whose DM gives those odds, or -1 if they come from the run's own."""


def weigh_neighbours(seen: Records, nearby: Nearby, catalogue: Catalogue | None) -> Neighbours:
    """By the catalogue's pulsars or by the run's own plain ones, whichever say more."""
    is_dispersed = are_placed(seen) & ~are_undispersed(seen["dm"], seen["dm_sigma"])
    plain = brightest_around(nearby, seen["snr"], is_dispersed & (seen["fold"] > PLAIN), WIDEST_SWING)
    dm, known_as = seen["dm"][plain].astype(np.float64), seen["pulsar"][plain].astype(np.int64)
    found = _Pulsars(nearby.direction[nearby.place[plain]], nearby.log_period[plain], dm, np.ones(len(dm)), known_as)
    own = _weigh(seen, nearby, is_dispersed, found)
    if not catalogue:
        return own
    worth = np.array([_CLUSTER_WORTH if name in catalogue.clusters else 1.0 for name in catalogue.names])
    towards, log_period = directions(catalogue.ra_deg, catalogue.dec_deg), -np.log(catalogue.frequency_hz)
    known = _weigh(
        seen, nearby, is_dispersed, _Pulsars(towards, log_period, catalogue.dm, worth, np.arange(len(worth)))
    )
    is_named = known.log_odds > own.log_odds / 2
    most = np.maximum(known.log_odds, own.log_odds), np.maximum(known.mates, own.mates)
    return Neighbours(*most, np.where(is_named, known.pulsar, -1))


def _weigh(seen: Records, nearby: Nearby, chosen: Flags, pulsars: _Pulsars) -> Neighbours:
    found = Neighbours(np.zeros(len(seen)), np.zeros(len(seen)), np.full(len(seen), -1))
    order = np.argsort(pulsars.direction[:, 2])
    order = order[np.isfinite(pulsars.dm[order])]
    if not len(order) or not chosen.any():
        return found
    pulsars = _Pulsars._make(values[order] for values in pulsars)
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(nearby.place[rows])]
    z, radius = nearby.direction[:, 2], _IN_BEAM * nearby.reach / 2
    first, last = (np.searchsorted(pulsars.direction[:, 2], z + side * radius) for side in (-1, 1))
    _sum_up(seen, nearby, rows, pulsars, radius, first, last, np.empty(len(order), np.int64), found)
    return found


@kernel
def _sum_up(
    seen: Records,
    nearby: Nearby,
    rows: Integers,
    pulsars: _Pulsars,
    radius: Reals,
    first: Integers,
    last: Integers,
    near: Integers,
    found: Neighbours,
) -> None:
    """Fill in `found` for some rows in order of place. Only the pulsars from `first` to `last` can be near a place."""
    place, count = -1, 0
    for row in rows:
        if nearby.place[row] != place:
            place, count = nearby.place[row], 0
            for pulsar in range(first[place], last[place]):
                squared = 0.0
                for axis in range(3):
                    squared += (pulsars.direction[pulsar, axis] - nearby.direction[place, axis]) ** 2
                if squared < radius[place] ** 2:
                    near[count], count = pulsar, count + 1
        own = seen[row]
        scatter = math.hypot(CLUSTER_DM_LEAST + CLUSTER_DM_SHARE * own["dm"], own["dm_sigma"])
        total = alike = closest = 0.0
        for pulsar in near[:count]:
            may_be_itself = abs(pulsars.log_period[pulsar] - nearby.log_period[row]) < WIDEST_SWING
            if may_be_itself or pulsars.known_as[pulsar] == own["pulsar"] >= 0:
                continue
            total += pulsars.worth[pulsar]
            sigmas = (own["dm"] - pulsars.dm[pulsar]) / scatter
            if abs(sigmas) < 8:
                likeness = pulsars.worth[pulsar] / (1 + sigmas**2 / 6) ** 3.5
                alike += likeness
                if likeness > closest:
                    closest, found.pulsar[row] = likeness, pulsars.known_as[pulsar]
        if alike > 0:
            # The evidence is the ratio to the pointing's own noise, which a cluster's search also puts at that DM.
            by_chance = own["dm_density"] * scatter / 0.383
            mates = max(alike - total * by_chance, 0)
            share = _LONE_SHARE + (0.9 - _LONE_SHARE) * -math.expm1(-max(mates - 1, 0))
            found.log_odds[row] = math.log1p(share * max(alike / total / by_chance - 1, 0))
            found.mates[row] = mates
