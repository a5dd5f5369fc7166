"""Joining detections of one source, by how much likelier their agreement is for one source than for two.

Each detection that is still free, best first, claims others. One that has been claimed claims none, so that a
drifting signal cannot chain strangers together. docs/reference/ranking.md has the method.
"""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Flags, Floats, Integers, Reals
from psrvote.kernels.compiled import kernel
from psrvote.sifting.coincidence import FRACTIONS, FRACTIONS_UP_TO, MAX_ORDER, dm_allowance
from psrvote.sifting.detections import LIKED, Records
from psrvote.sifting.nearby import Nearby, count_within, separation, stretch
from psrvote.sifting.signals import EARTH_DOPPLER

CLUSTER_DM_SHARE, CLUSTER_DM_LEAST = 0.015, 0.2
"""The scatter of DM among one cluster's pulsars is this share of it, plus this."""

ANOTHER_DAY = 0.5
WIDEST_SWING = 3e-3
"""Between the ends of a double neutron star's orbit, as a share of the period."""

_TO_JOIN, _TO_ADD = math.log(50), math.log(5)  # The log odds that all of a claim needs, and each part of it.
_RAREST = 0.01  # A fraction that is expected less often is not tried.
_GATE_SIGMAS = 6
_FEW_HITS, _MOST_HITS = 16, 4096
_PULSARS_AN_EFOLD = 0.4  # Their share in one e-fold of period, where they are thickest.
_SATURATING_SNR = 100  # Above it, a file may not hold the whole S/N.
_RECYCLED_S = 0.03


class Rules(NamedTuple):
    """What may differ between two detections of one source."""

    swings: Reals
    """For each kind of source, how far its period moves, as a share of it. The first is the steadiest."""

    wanders: Reals
    """How many times its standard error the period of each kind is off. Interference is not steady."""

    shares: Reals
    """How common each kind is."""

    harmonic_share: float
    """How often a very bright source is also found at a given simple fraction of its period."""

    most_order: int
    is_one_pointing: bool


IN_ONE_POINTING = Rules(np.zeros(2), np.array([1.0, 6.0]), np.array([0.9, 0.1]), 0.3, MAX_ORDER, True)
BETWEEN_POINTINGS = Rules(
    np.array([2e-6, 3e-5, 2e-4, 1e-3]), np.ones(4), np.array([0.55, 0.2, 0.18, 0.07]), 0.05, 3, False
)


class Links(NamedTuple):
    """One entry for each detection in each array."""

    head: Integers
    """The one that has claimed it, or else itself."""

    fraction: Integers
    """Which of `FRACTIONS` its period is of the head's."""

    repeats: Integers
    """For a head, on how many other days it was seen."""

    evidence: Reals
    """The log odds that those give against chance."""

    dm_evidence: Reals
    """The part of that which comes from their DMs."""


_HIT = np.dtype(
    [
        *((name, "i8") for name in ("row", "fraction")),
        *((name, "f8") for name in ("offset", "variance", "rest", "dm_evidence", "evidence")),
        *((name, "?") for name in ("must_be_steady", "is_new_day", "is_taken")),
    ],
    align=True,
)
"""A detection that a head might claim. `rest` is its evidence apart from that of its period."""


def link(seen: Records, nearby: Nearby, best_first: Integers, rules: Rules) -> Links:
    """Link some records of `SIGHTING`, which are in the order of `nearby`."""
    count = len(seen)
    links = Links(np.full(count, -1), np.zeros(count, np.int64), np.zeros(count, np.int64), *np.zeros((2, count)))
    # Nearly all that are near in period differ in DM, which a glance at this small array shows.
    dms = np.stack([seen["dm"], np.maximum(seen["dm_width"], 6 * seen["dm_sigma"])], axis=1)
    room, may_claim = np.zeros(_MOST_HITS, _HIT), np.ones(count, bool)
    if not rules.is_one_pointing:
        _find_hopefuls(seen, dms, nearby, rules, room[:_FEW_HITS], links.head, may_claim)
    _link(seen, dms, nearby, best_first, may_claim, rules, room, links)
    return links


@kernel
def _find_hopefuls(
    seen: Records, dms: Floats, nearby: Nearby, rules: Rules, room: Records, heads: Integers, may_claim: Flags
) -> None:
    """Most could claim nothing even if all were free. That is quicker to see in this order than best first."""
    for head in range(len(seen)):
        heads[head] = head
        hits = room[: _find_hits(seen, dms, nearby, head, rules, heads, room)]
        heads[head], may_claim[head] = -1, len(hits) == len(room)
        for kind in range(len(rules.swings) if len(hits) else 0):
            may_claim[head] |= _rate(seen, head, hits, rules, kind) > _TO_ADD


@kernel
def _link(
    seen: Records,
    dms: Floats,
    nearby: Nearby,
    best_first: Integers,
    may_claim: Flags,
    rules: Rules,
    room: Records,
    links: Links,
) -> None:
    for head in best_first:
        if links.head[head] >= 0:
            continue
        links.head[head] = head
        if not may_claim[head]:
            continue
        hits = room[: _find_hits(seen, dms, nearby, head, rules, links.head, room)]
        if len(hits) == 0:
            continue
        best, most = -1, _TO_JOIN
        for kind in range(len(rules.swings)):
            evidence = _take(seen, head, hits, rules, kind)
            if evidence > most:
                best, most = kind, evidence
        if best < 0:
            continue
        _take(seen, head, hits, rules, best)
        for hit in hits:
            if hit["is_taken"]:
                links.head[hit["row"]], links.fraction[hit["row"]] = head, hit["fraction"]
            if hit["is_taken"] and hit["is_new_day"]:
                links.repeats[head] += 1
                links.evidence[head] += hit["evidence"]
                links.dm_evidence[head] += hit["dm_evidence"]
        if links.repeats[head]:
            links.evidence[head] += math.log(rules.shares[best]) + _log_ways(links.repeats[head])


@kernel
def _find_hits(
    seen: Records, dms: Floats, nearby: Nearby, head: int, rules: Rules, heads: Integers, room: Records
) -> int:
    """Fill `room` with the free detections that agree with the head at all. Returns their number."""
    log_period, places, edges, direction, reach, buckets, _, distances, counts = nearby
    own, place, count = seen[head], places[head], 0
    for fraction in range(FRACTIONS_UP_TO[rules.most_order]):
        a, b = FRACTIONS[fraction, 0], FRACTIONS[fraction, 1]
        expected = _expected(own["snr"], a * b, rules.harmonic_share)
        if expected < _RAREST:
            break
        # The other's error is not known yet. It is seldom larger than that of a faint, wide pulse.
        window = _GATE_SIGMAS * (own["period_sigma"] * (1 + 2 * a / b) + 3e-6)
        window += 0 if fraction else (window if rules.is_one_pointing else WIDEST_SWING)
        middle = log_period[head] + math.log(a / b)
        is_same_fold, allowance = rules.is_one_pointing and fraction == 0, dm_allowance(own["dm"])
        stretching = np.inf if is_same_fold else 1.0
        for which in range(buckets.shape[1]):
            bucket = buckets[place, which]
            if bucket < 0:
                break
            low, high = stretch(log_period, edges[bucket], edges[bucket + 1], middle, window)
            for row in range(low, high):
                offset = abs(dms[row, 0] - dms[head, 0])
                if offset > allowance + stretching * max(dms[row, 1], dms[head, 1]) or heads[row] >= 0:
                    continue
                apart = separation(direction, place, places[row])
                if apart > reach[place]:
                    continue
                other = seen[row]
                leeway = _dm_leeway(own, other, is_same_fold)
                are_two_pulsars = own["pulsar"] != other["pulsar"] and min(own["pulsar"], other["pulsar"]) >= 0
                if offset > leeway or are_two_pulsars:
                    continue
                hit, as_near = room[count], count_within(distances, counts, place, apart, len(places))
                hit["row"], hit["fraction"], hit["offset"] = row, fraction, log_period[row] - middle
                # Each beam's period is corrected to the barycentre for its own direction.
                hit["variance"] = (
                    own["period_sigma"] ** 2 + other["period_sigma"] ** 2 + (apart * EARTH_DOPPLER) ** 2 / 3
                )
                hit["must_be_steady"] = fraction > 0 or own["pulsar"] != other["pulsar"]
                _weigh(own, other, hit, leeway, as_near * (1 + math.log(as_near / counts[place, 0])))
                hit["rest"] += math.log(expected) - _too_bright(own["snr"], other["snr"], a * b, rules.is_one_pointing)
                count += 1
                if count == len(room):
                    return count
    return count


@kernel
def _expected(snr: float, order: int, harmonic_share: float) -> float:
    """How often a source is found again at a fraction of its period. The brighter it is, the more harmonics show."""
    strength = (snr / 10) ** 2 / (order * math.sqrt(order))
    return 1.0 if order == 1 else harmonic_share * strength / (1 + strength)


@kernel
def _too_bright(snr: float, other_snr: float, order: int, is_same_data: bool) -> float:
    """The log odds against a harmonic that is as bright as the other. At a/b, a pulsar keeps about 1/√(ab)."""
    excess = max(other_snr - 1.5 * snr / math.sqrt(order) - 2, 0)
    return min(excess**2 / 4, 12) if is_same_data and snr < _SATURATING_SNR else 0.0


@kernel
def _dm_leeway(own: np.void, other: np.void, is_same_fold: bool) -> float:
    """The most by which their DMs may differ. A search also folds a bright pulse at DMs that leave it faint."""
    smearing = max(own["dm_width"], other["dm_width"], 3 * (own["dm_sigma"] + other["dm_sigma"]))
    return dm_allowance(own["dm"]) + smearing * (max((own["snr"] / other["snr"]) ** 2 / 2, 1) if is_same_fold else 1)


@kernel
def _weigh(own: np.void, other: np.void, hit: np.void, leeway: float, rivals: float) -> None:
    """Set a hit's `rest` and `dm_evidence`. Any of so many `rivals` could have agreed by chance."""
    offset = other["dm"] - own["dm"]
    one_source = by_chance = in_one_cluster = 1.0
    if not math.isnan(offset):
        # Some DMs are a search's coarse trials, and much further off than a fit would be.
        one_source = 0.8 * _density(offset, own["dm_sigma"] ** 2 + other["dm_sigma"] ** 2) + 0.1 / leeway
        by_chance = other["dm_density"]
        scatter = CLUSTER_DM_LEAST + CLUSTER_DM_SHARE * abs(own["dm"])
        in_one_cluster = _density(offset, scatter**2 + own["dm_sigma"] ** 2 + other["dm_sigma"] ** 2)
    # What looks like a pulsar may be another one in the same cluster, where most are recycled.
    mates = other["mates"] + (1 if other["period_s"] < _RECYCLED_S else 0.05)
    is_another = 0 if own["pulsar"] == other["pulsar"] >= 0 else 1 / (1 + math.exp(-other["fold"]))
    stranger = rivals * other["density"] * by_chance + is_another * mates * _PULSARS_AN_EFOLD * in_one_cluster
    hit["rest"], hit["dm_evidence"] = math.log(one_source / stranger), math.log(one_source / by_chance)


@kernel
def _rate(seen: Records, head: int, hits: Records, rules: Rules, kind: int) -> float:
    """Give each hit its `evidence` for a source of this kind, and return the highest."""
    swing, highest = rules.swings[kind], -np.inf
    # Among a cluster's many pulsars, two periods may well be closer than the ends of a tight orbit.
    doubt = 2 * math.log1p(seen[head]["mates"]) * swing / 1e-3 if seen[head]["pulsar"] < 0 else 0.0
    for hit in hits:
        variance = hit["variance"] * rules.wanders[kind] ** 2 + swing**2
        is_out = hit["offset"] ** 2 > _GATE_SIGMAS**2 * variance or (kind > 0 and hit["must_be_steady"])
        hit["evidence"] = -np.inf if is_out else hit["rest"] + math.log(_density(hit["offset"], variance)) - doubt
        hit["is_taken"], hit["is_new_day"] = False, not rules.is_one_pointing
        highest = max(highest, hit["evidence"])
    return highest


@kernel
def _take(seen: Records, head: int, hits: Records, rules: Rules, kind: int) -> float:
    """Mark the hits that a source of this kind would claim, and return the log odds of that claim."""
    _rate(seen, head, hits, rules, kind)
    taken, total, row, offset = 0, 0.0, head, 0.0
    while True:
        if not rules.is_one_pointing:
            _rule_out(seen, row, offset, hits)
        best, most = -1, _TO_ADD - math.log(taken + 1)
        for at in range(len(hits)):
            if not hits[at]["is_taken"] and hits[at]["evidence"] > most:
                best, most = at, hits[at]["evidence"]
        if best < 0:
            break
        hits[best]["is_taken"], row, offset = True, hits[best]["row"], hits[best]["offset"]
        taken, total = taken + 1, total + most
        for hit in hits:  # One detection may fit two fractions.
            if hit["row"] == row and not hit["is_taken"]:
                hit["evidence"] = -np.inf
    return total + math.log(rules.shares[kind]) + _log_ways(taken) if taken else 0.0


@kernel
def _rule_out(seen: Records, row: int, offset: float, hits: Records) -> None:
    """Take note that the source is this `row`: it has one period in a pointing, and a day counts once."""
    for hit in hits:
        if hit["is_taken"]:
            continue
        other = seen[hit["row"]]
        if not abs(other["mjd"] - seen[row]["mjd"]) > ANOTHER_DAY:
            hit["is_new_day"] = False
        if other["pointing"] != seen[row]["pointing"]:
            continue
        hit["evidence"] = -np.inf
        # This is a second source then, and what is nearer its period is its own.
        if other["fold"] > LIKED and (hit["offset"] - offset) ** 2 > _GATE_SIGMAS**2 * hit["variance"]:
            for third in hits:
                if not third["is_taken"] and abs(third["offset"] - hit["offset"]) < abs(third["offset"] - offset):
                    third["evidence"] = -np.inf


@kernel
def _log_ways(count: int) -> float:
    """The orders in which so many detections could have come, and how often a source has so many."""
    return math.lgamma(count + 1) - math.log(count * (count + 1))


@kernel
def _density(offset: float, variance: float) -> float:
    """Student's, with four degrees of freedom: a fit to a faint fold now and then goes far astray."""
    spread = 1 + offset**2 / (4 * variance)
    return 0.375 / (spread**2 * math.sqrt(spread * variance))
