"""One signal's harmonics, and its detections in other beams and on other days."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers, Reals
from psrvote.kernels.compiled import kernel
from psrvote.sifting.coincidence import (
    FRACTIONS,
    FRACTIONS_UP_TO,
    MAX_ORDER,
    SIGMAS,
    dm_allowance,
    dm_share,
    period_share,
)
from psrvote.sifting.many_beams import in_many_beams, in_many_places, pointings, sky_cells
from psrvote.sifting.signals import EARTH_DOPPLER, MAX_DRIFT_TURNS, Signals

_MAX_CHANCE = 1e-3  # A false join hides a candidate behind another.
_FIELD_RAD = np.radians(12)  # The widest spread of one pointing's beams.
_ACROSS_FIELD = 5e-6  # Beams 3° apart have barycentric corrections that differ by this much.
_FAINTEST_SNR = 3.0
_ALWAYS_TRIED_ORDER = 16
_SMALL_BUCKET = 128  # Up to this size, a look at every signal costs less than a search for every fraction.
_ONE_PULSE_SNR = 15.0  # Above it, refining does not miss a second pulse.


@dataclass(frozen=True)
class Groups:
    """One entry for each candidate in each array."""

    group: Integers
    """The groups are numbered from 1 in the order of their best members."""

    size: Integers

    best: Integers
    """The row of the group's best member: most votes, then the fundamental, then highest S/N."""

    numerator: Integers
    """The candidate's period is the best member's times `numerator / denominator`."""

    denominator: Integers

    many_beams: Flags
    """Whether the group appears in too many beams or pointings to be on the sky."""


# What a pass reads of one signal lies together in memory, since each pass shuffles them.
_SIGNAL = np.dtype(
    [
        ("period_s", "f8"),
        ("dm", "f8"),
        *((name, "f4") for name in ("period_error", "turns", "dm_error", "x", "y", "z")),
        ("radius", "f4"),  # How far away a detection in another pointing may be.
        ("max_order", "i4"),
        ("rank", "i4"),  # 0 for the brightest.
    ]
)
SignalRows = NDArray[np.void]


def find_groups(signals: Signals, votes: NDArray[np.integer]) -> Groups:
    """Join candidates to brighter ones, first within each pointing and then between pointings."""
    snr = np.nan_to_num(signals.snr)
    parent, ratio = _join_to_brighter(signals, snr)
    at_its_period = ratio[:, 0] == ratio[:, 1]
    is_head = parent == np.arange(len(parent))
    flagged = in_many_beams(signals, parent, at_its_period) | in_many_places(signals, is_head)
    best_first = np.lexsort((-snr, ~_are_fundamentals(signals, parent, ratio), -votes.astype(np.int16)))
    return _under_the_best(parent, ratio, best_first, flagged[parent])


def _join_to_brighter(signals: Signals, snr: Reals) -> tuple[Integers, Integers]:
    """For each signal, the row of its group's head, and the numerator and denominator of their periods' ratio."""
    parent, ratio = np.arange(len(signals)), np.ones((len(signals), 2), np.int64)
    if not np.any(signals.are_placed() | (signals.mjd > 0)):  # As in a table of scores: none has a neighbour.
        return parent, ratio
    free = np.argsort(signals.period_s)
    free = free[signals.period_s[free] > 0]
    records = _records(signals, snr)
    for buckets, least_radius, slack in _passes(signals, records):
        rows, edges = _by_bucket(free, buckets[free])
        joined, fraction = _join_in_buckets(records.take(rows), edges, least_radius, slack)
        moved = joined != np.arange(len(rows))
        parent[rows[moved]], ratio[rows[moved]] = rows[joined[moved]], FRACTIONS[fraction[moved]]
        free = free[parent[free] == free]
    # A head that has joined another in a later pass takes its members along.
    while len(behind := np.flatnonzero(parent != parent[parent])):
        ratio[behind] *= ratio[parent[behind]]
        parent[behind] = parent[parent[behind]]
    return parent, ratio


def _are_fundamentals(signals: Signals, parent: Integers, ratio: Integers) -> Flags:
    """Which have their group's true period: the longest at which one pulse is plain, or else the brightest's.

    A harmonic can be the brighter, as when it lies in a nearer beam or a file's bytes cannot hold the S/N.
    """
    multiple, remainder = np.divmod(ratio[:, 0], ratio[:, 1])
    multiple[remainder > 0] = 0
    longest = np.ones(len(parent), np.int64)
    if signals.file_pulses is not None:
        plain = (signals.file_pulses > 0) & (signals.snr >= _ONE_PULSE_SNR)
        np.maximum.at(longest, parent[plain], multiple[plain])
    return multiple == longest[parent]


def _records(signals: Signals, snr: Reals) -> SignalRows:
    records = np.empty(len(signals), _SIGNAL)
    records["period_s"], records["period_error"] = signals.period_s, signals.period_error()
    records["turns"], records["dm"], records["dm_error"] = signals.turns(), signals.dm, signals.dm_error()
    records["x"], records["y"], records["z"] = signals.directions().T
    # Two beams on either side of a source, and a bright source's sidelobes.
    records["radius"] = signals.beam_radius() * np.clip(2 * np.cbrt(snr / 20), 2, 4)
    # Folded at a/b of its period, a pulsar keeps about 1/√(ab) of its S/N.
    records["max_order"] = np.clip((snr / _FAINTEST_SNR) ** 2, _ALWAYS_TRIED_ORDER, MAX_ORDER)
    records["rank"][np.argsort(-snr, kind="stable")] = np.arange(len(signals))
    return records


def _passes(signals: Signals, records: SignalRows) -> Iterator[tuple[Integers, float, float]]:
    """For each pass: who is compared with whom, the least radius, and the leeway in period."""
    yield pointings(signals), _FIELD_RAD, _ACROSS_FIELD
    # Two points within a quarter of a cell of each other share a cell in one of four shifted grids.
    directions = np.stack([records[axis] for axis in "xyz"], axis=1)
    side = 4 * float(records["radius"].max(initial=1e-3))
    for shift in range(4):
        yield sky_cells(directions, side, shift / 4), 0.0, 2 * EARTH_DOPPLER


def _by_bucket(rows: Integers, buckets: Integers) -> tuple[Integers, Integers]:
    """The rows that have a bucket, in their present order within each, and where each bucket starts."""
    keys = np.sort((buckets * len(rows) + np.arange(len(rows)))[buckets >= 0])
    buckets, places = np.divmod(keys, max(len(rows), 1))
    return rows[places], np.append(np.flatnonzero(np.diff(buckets, prepend=-1)), len(keys))


def _join_in_buckets(
    signals: SignalRows, edges: Integers, least_radius: float, slack: float
) -> tuple[Integers, Integers]:
    """For each signal, the one that it joins or else itself, and the number of the fraction between them."""
    signals["radius"] = np.maximum(signals["radius"], least_radius)
    order = np.argsort((np.repeat(edges[:-1], np.diff(edges)) << 32) + signals["rank"])
    joined, fraction = np.full(len(signals), -1), np.zeros(len(signals), np.int64)
    _join(signals, edges, order, slack, joined, fraction)
    return joined, fraction


def _under_the_best(parent: Integers, ratio: Integers, best_first: Integers, flagged: Flags) -> Groups:
    """The groups, each numbered by its best member and with its periods' ratios to that one's."""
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
    signals: SignalRows, edges: Integers, order: Integers, slack: float, joined: Integers, fraction: Integers
) -> None:
    """In each bucket, let each signal that is still free, brightest first, claim its fainter detections."""
    for bucket in range(len(edges) - 1):
        start, end = edges[bucket], edges[bucket + 1]
        rivals = 0
        for row in order[start:end]:
            if joined[row] >= 0:
                continue
            joined[row], head = row, signals[row]
            rivals += 1
            low, high = _stretch_in_reach(signals, head, joined, start, end)
            if low >= high:
                continue
            leeway = slack + head["period_error"]
            least_chance = period_share(leeway / SIGMAS) * dm_share(head["dm"], dm_allowance(head["dm"]))
            for which in range(FRACTIONS_UP_TO[head["max_order"]]):
                a, b = FRACTIONS[which, 0], FRACTIONS[which, 1]
                # Each brighter signal and each simpler fraction was another chance of a false join.
                trials = rivals * FRACTIONS_UP_TO[a * b] if which else 0
                if trials * least_chance > _MAX_CHANCE:
                    break
                period = head["period_s"] * a / b
                window = leeway + MAX_DRIFT_TURNS * a / (b * head["turns"])
                other = _first_at_least(signals, low, high, period * (1 - window))
                while other < high and signals[other]["period_s"] <= period * (1 + window):
                    if joined[other] < 0 and trials * _chance(head, signals[other], period, leeway) <= _MAX_CHANCE:
                        joined[other], fraction[other] = row, which
                    other += 1


@kernel
def _stretch_in_reach(signals: SignalRows, head: np.void, joined: Integers, start: int, end: int) -> tuple[int, int]:
    """The part of a bucket outside which no free signal has the head's DM and place. Mostly it is empty."""
    if end - start > _SMALL_BUCKET:
        return start, end
    low, high = end, start
    for row in range(start, end):
        if not _are_apart(head, signals[row]) and joined[row] < 0:
            low, high = min(low, row), row + 1
    return low, high


@kernel
def _first_at_least(signals: SignalRows, low: int, high: int, period: float) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if signals[middle]["period_s"] < period else (low, middle)
    return low


@kernel
def _chance(head: np.void, other: np.void, period: float, leeway: float) -> float:
    """How often an unrelated signal agrees with `period` and the head's DM so well; NaN if they disagree."""
    offset, tolerance = abs(other["period_s"] / period - 1), leeway + other["period_error"]
    if offset > tolerance or _are_apart(head, other):
        return np.nan
    return period_share(max(offset, tolerance / SIGMAS)) * dm_share(head["dm"], _dm_tolerance(head, other))


@kernel
def _are_apart(head: np.void, other: np.void) -> bool:
    """Whether two signals differ in DM or in place. What is not known does not differ."""
    if abs(head["dm"] - other["dm"]) > _dm_tolerance(head, other):
        return True
    squared = (head["x"] - other["x"]) ** 2 + (head["y"] - other["y"]) ** 2 + (head["z"] - other["z"]) ** 2
    return squared > head["radius"] ** 2


@kernel
def _dm_tolerance(head: np.void, other: np.void) -> float:
    return dm_allowance(head["dm"]) + max(head["dm_error"], other["dm_error"])
