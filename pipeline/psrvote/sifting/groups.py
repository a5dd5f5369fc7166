"""One signal's harmonics, and its detections in other beams and on other days."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psrvote.compiled import kernel
from psrvote.sifting.coincidence import (
    FRACTIONS,
    FRACTIONS_UP_TO,
    SIGMAS,
    dm_allowance,
    dm_share,
    period_share,
)
from psrvote.sifting.everywhere import in_many_beams, in_many_places, pointings, sky_cells
from psrvote.sifting.signals import EARTH_DOPPLER, MAX_DRIFT_TURNS, Indices, Reals, Signals

_MAX_CHANCE = 1e-3  # A false join hides a candidate behind another.
_FIELD_RAD = np.radians(12)  # The widest spread of one pointing's beams.
_ACROSS_FIELD = 5e-6  # Beams 3° apart have barycentric corrections that differ by this much.
_FAINTEST_SNR = 3.0
_ALWAYS_TRIED_ORDER = 16


@dataclass(frozen=True)
class Groups:
    """One entry for each candidate in each array."""

    group: Indices
    """The groups are numbered from 1 in the order of their best members."""

    size: Indices

    best: Indices
    """The row of the group's best member: most votes, then highest S/N."""

    numerator: Indices
    """The candidate's period is the best member's times `numerator / denominator`."""

    denominator: Indices

    many_beams: NDArray[np.bool_]
    """Whether the group appears in too many beams or pointings to be on the sky."""


class _Heads(NamedTuple):
    """Signals that have joined no other, ordered by bucket and then by period."""

    period_s: Reals
    period_error: Reals
    turns: Reals
    dm: Reals
    dm_error: Reals
    direction: Reals
    radius: Reals
    """How far away another detection may be."""

    max_order: Indices


def find_groups(signals: Signals, votes: NDArray[np.integer]) -> Groups:
    """Join candidates to brighter ones, first within each pointing and then between pointings."""
    snr = np.nan_to_num(signals.snr)
    parent = np.arange(len(signals))
    ratio = np.ones((len(signals), 2), np.int64)
    everyone = _heads(signals, snr)
    brightness_rank = np.empty_like(parent)
    brightness_rank[np.argsort(-snr, kind="stable")] = parent
    by_period = np.argsort(signals.period_s, kind="stable")
    by_period = by_period[signals.period_s[by_period] > 0]

    for buckets, radius, slack in _passes(signals, everyone):
        rows = by_period[(parent[by_period] == by_period) & (buckets[by_period] >= 0)]
        rows = rows[np.argsort(buckets[rows], kind="stable")]
        edges = np.append(np.flatnonzero(np.diff(buckets[rows], prepend=-1)), len(rows))
        order = np.argsort(np.repeat(edges[:-1], np.diff(edges)) * len(parent) + brightness_rank[rows])
        heads = _Heads(*(column[rows] for column in everyone._replace(radius=radius)))
        joined, fraction = np.full(len(rows), -1), np.zeros(len(rows), np.int64)
        _join(heads, edges, order, slack, joined, fraction)
        parent[rows], ratio[rows] = rows[joined], FRACTIONS[fraction]
        ratio, parent = (
            ratio * np.where((parent == parent[parent])[:, None], 1, ratio[parent]),
            parent[parent],
        )

    at_home = ratio[:, 0] == ratio[:, 1]
    is_head = parent == np.arange(len(parent))
    flagged = in_many_beams(signals[at_home], parent[at_home], len(parent))
    flagged[is_head] |= in_many_places(signals[is_head])
    return _under_the_best(parent, ratio, np.lexsort((-snr, -votes.astype(np.int64))), flagged[parent])


def _heads(signals: Signals, snr: Reals) -> _Heads:
    return _Heads(
        period_s=signals.period_s.astype(np.float64),
        period_error=signals.period_error(),
        turns=signals.turns(),
        dm=signals.dm.astype(np.float64),
        dm_error=signals.dm_error(),
        direction=signals.directions(),
        # Two beams on either side of a source, and a bright source's sidelobes.
        radius=signals.beam_radius() * np.clip(2 * np.cbrt(snr / 20), 2, 4),
        # Folded at a/b of its period, a pulsar keeps about 1/√(ab) of its S/N.
        max_order=np.clip((snr / _FAINTEST_SNR) ** 2, _ALWAYS_TRIED_ORDER, len(FRACTIONS_UP_TO) - 1).astype(
            int
        ),
    )


def _passes(signals: Signals, heads: _Heads) -> Iterator[tuple[Indices, Reals, float]]:
    """For each pass: who is compared with whom, how far apart they may be, and the leeway in period."""
    yield pointings(signals), np.full(len(signals), _FIELD_RAD), _ACROSS_FIELD
    # Two points within a quarter of a cell of each other share a cell in one of four shifted grids.
    side = 4 * heads.radius.max(initial=1e-3)
    for shift in range(4):
        yield sky_cells(heads.direction, side, shift / 4), heads.radius, 2 * EARTH_DOPPLER


def _under_the_best(
    parent: Indices, ratio: Indices, best_first: Indices, flagged: NDArray[np.bool_]
) -> Groups:
    first = np.full(len(parent), len(parent))
    np.minimum.at(first, parent[best_first], np.arange(len(parent)))
    places = first[parent]
    best = best_first[places]
    numerator, denominator = (ratio * ratio[best, ::-1]).T
    common = np.gcd(numerator, denominator)
    sizes = np.bincount(places, minlength=len(parent))
    return Groups(
        np.cumsum(sizes > 0)[places], sizes[places], best, numerator // common, denominator // common, flagged
    )


@kernel
def _join(
    heads: _Heads, edges: Indices, order: Indices, slack: float, joined: Indices, fraction: Indices
) -> None:
    """In each bucket, let each signal that is still free, brightest first, claim its fainter detections."""
    for bucket in range(len(edges) - 1):
        start, end = edges[bucket], edges[bucket + 1]
        rivals = 0
        for head in order[start:end]:
            if joined[head] >= 0:
                continue
            joined[head] = head
            rivals += 1
            for which in range(FRACTIONS_UP_TO[heads.max_order[head]]):
                a, b = FRACTIONS[which, 0], FRACTIONS[which, 1]
                # Each brighter signal and each simpler fraction was another chance of a false join.
                trials = rivals * FRACTIONS_UP_TO[a * b] if which else 0
                least = period_share((slack + heads.period_error[head]) / SIGMAS)
                if trials * least * dm_share(heads.dm[head], dm_allowance(heads.dm[head])) > _MAX_CHANCE:
                    break
                period = heads.period_s[head] * a / b
                window = slack + heads.period_error[head] + MAX_DRIFT_TURNS * a / (b * heads.turns[head])
                other = _first_at_least(heads.period_s, start, end, period * (1 - window))
                while other < end and heads.period_s[other] <= period * (1 + window):
                    if (
                        joined[other] < 0
                        and trials * _chance(heads, head, other, period, slack) <= _MAX_CHANCE
                    ):
                        joined[other], fraction[other] = head, which
                    other += 1


@kernel
def _first_at_least(values: Reals, low: int, high: int, target: float) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < target else (low, middle)
    return low


@kernel
def _chance(heads: _Heads, head: int, other: int, period: float, slack: float) -> float:
    """How often an unrelated signal agrees with `period` and the head's DM so well; NaN if they disagree."""
    tolerance = slack + heads.period_error[head] + heads.period_error[other]
    dm_tolerance = dm_allowance(heads.dm[head]) + max(heads.dm_error[head], heads.dm_error[other])
    squared = 0.0
    for axis in range(3):
        squared += (heads.direction[head, axis] - heads.direction[other, axis]) ** 2
    offset = abs(heads.period_s[other] / period - 1)
    if (
        offset > tolerance
        or abs(heads.dm[head] - heads.dm[other]) > dm_tolerance
        or squared > heads.radius[head] ** 2
    ):
        return np.nan
    return period_share(max(offset, tolerance / SIGMAS)) * dm_share(heads.dm[head], dm_tolerance)
