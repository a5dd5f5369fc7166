"""Detections in an order in which those near one in place and period are found without a look at the others."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers, Reals
from psrvote.kernels.compiled import kernel
from psrvote.sifting.detections import Records, are_placed
from psrvote.sky import directions

FIELD_RAD = np.radians(12)
"""The widest spread of one pointing's beams."""

_MOST_REACH_RAD = np.radians(3.5)

_CORNERS = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])
_SLANT = np.array([0.48, 0.6, 0.64])  # No survey is laid out across it, as some are along the equator.
_STEPS_A_DEGREE = 2**22  # Positions that differ by less are one place.
_MOST_SCANNED = 1024  # On each side of a period. It bounds the time that the densest field can take.


class Nearby(NamedTuple):
    """A *place* is a beam's position, and a *bucket* is a stretch of the detections in order of period."""

    log_period: Reals

    place: Integers
    """Of each detection."""

    edges: Integers
    """Where each bucket starts, and where the last ends."""

    direction: Reals
    """This and the rest have a row for each place."""

    reach: Reals
    """How far away another detection of a source that is seen there may be."""

    buckets: Integers
    """Those that hold all within its reach, and then -1."""

    neighbours: Integers
    """Itself and the nearest places, nearest first, and then -1."""

    distances: Reals

    counts: Reals
    """How many detections there are out to each of those."""


def in_pointings(seen: Records, pointing: Integers, neighbours: int) -> tuple[Integers, Nearby]:
    """An order for the detections, and what is near each within its own pointing. Pointings count from 0."""
    first, place = _places(seen, pointing)
    buckets = pointing[first, None]
    return _arranged(seen, first, place, pointing, buckets, np.full(len(first), FIELD_RAD), pointing[first], neighbours)


def on_the_sky(seen: Records, pointing: Integers, neighbours: int) -> tuple[Integers, Nearby]:
    """The same within any pointing. A detection with no position is near only those of its own."""
    apart = np.where(are_placed(seen), -1, pointing)
    first, place = _places(seen, apart + 1)
    places = seen.take(first)
    reach, towards = reach_of(places), directions(places["ra_deg"], places["dec_deg"])
    # A ball lies within the cubes that hold the corners of its box, if the cubes are no smaller than the box.
    side = 2 * reach.max()
    own, around = cubes(towards, side), cubes(corners(towards, reach), side)
    unplaced = apart[first] >= 0
    own[unplaced] = -1 - apart[first][unplaced]
    around[unplaced] = own[unplaced, None]
    occupied, bucket = np.unique(own, return_inverse=True)
    around.sort(axis=1)
    found = np.searchsorted(occupied, around).clip(max=len(occupied) - 1)
    is_new = np.diff(around, axis=1, prepend=around[:, :1] - 1) != 0
    buckets = -np.sort(-np.where(is_new & (occupied[found] == around), found, -1), axis=1)
    return _arranged(seen, first, place, bucket[place], buckets, reach, apart[first], neighbours)


def reach_of(seen: Records) -> Reals:
    """Two beams may lie on either side of a source."""
    return np.minimum(2 * seen["beam_radius"].astype(np.float64), _MOST_REACH_RAD)


def corners(towards: Reals, reach: Reals) -> Reals:
    """The eight corners of a box around each direction."""
    return towards[:, None] + reach[:, None, None] * _CORNERS


def cubes(points: Reals, side: float) -> Integers:
    """The cube of a grid in which each point lies."""
    across = int(4 / side) + 1
    x, y, z = np.moveaxis(((np.nan_to_num(points) + 2) / side).astype(np.int64), -1, 0)
    return (x * across + y) * across + z


def _places(seen: Records, apart: Integers) -> tuple[Integers, Integers]:
    """A detection at each place, and each detection's place. Those that differ in `apart` never share one."""
    ra, dec = np.nan_to_num(seen["ra_deg"] % 360), np.nan_to_num(seen["dec_deg"] + 91)
    position = ((ra * _STEPS_A_DEGREE).astype(np.int64) << 31) + (dec * _STEPS_A_DEGREE).astype(np.int64)
    place = np.unique(apart * len(seen) + np.unique(position, return_inverse=True)[1], return_inverse=True)[1]
    first = np.empty(place.max() + 1, np.int64)
    first[place] = np.arange(len(seen))
    return first, place


def _arranged(
    seen: Records,
    first: Integers,
    place: Integers,
    bucket: Integers,
    buckets: Integers,
    reach: Reals,
    apart: Integers,
    neighbours: int,
) -> tuple[Integers, Nearby]:
    log_period = np.log(seen["period_s"])
    order = np.argsort(bucket * 64.0 + log_period)
    edges = np.searchsorted(bucket[order], np.arange(bucket.max() + 2))
    towards = np.nan_to_num(directions(seen["ra_deg"][first], seen["dec_deg"][first]))
    nearest, distances = _nearest_places(towards, apart, min(neighbours, len(first)))
    counts = np.append(np.bincount(place), 0.0)[nearest].cumsum(axis=1)
    nearby = Nearby(log_period[order], place[order], edges, towards, reach, buckets.copy(), nearest, distances, counts)
    return order, nearby


def _nearest_places(towards: Reals, apart: Integers, count: int) -> tuple[Integers, Reals]:
    """`Nearby.neighbours` and `distances`. scipy's tree would do, but importing it is a sixth of a small run's time."""
    along = towards @ _SLANT + 4.0 * apart
    order = np.argsort(along)
    nearest, squares = np.full((len(order), count), -1), np.full((len(order), count), FIELD_RAD**2)
    _sweep(towards[order], along[order], order, nearest, squares)
    return nearest, np.where(nearest < 0, np.inf, np.sqrt(squares))


@kernel
def _sweep(towards: Reals, along: Reals, order: Integers, nearest: Integers, squares: Reals) -> None:
    """From each place, walk both ways along a line until no other can be nearer than the furthest that is kept."""
    for at in range(len(order)):
        place, below, above = order[at], at, at + 1
        while below >= 0 or above < len(order):
            goes_down = above == len(order) or (below >= 0 and along[at] - along[below] <= along[above] - along[at])
            other = below if goes_down else above
            below, above = below - goes_down, above + 1 - goes_down
            if (along[other] - along[at]) ** 2 > squares[place, -1]:
                break
            square, slot = 0.0, squares.shape[1] - 1
            for axis in range(3):
                square += (towards[other, axis] - towards[at, axis]) ** 2
            if square < squares[place, slot]:
                while slot > 0 and squares[place, slot - 1] > square:
                    nearest[place, slot], squares[place, slot] = nearest[place, slot - 1], squares[place, slot - 1]
                    slot -= 1
                nearest[place, slot], squares[place, slot] = order[other], square


@kernel
def stretch(log_period: Reals, start: int, stop: int, middle: float, window: float) -> tuple[int, int]:
    """Where a bucket has the periods whose logarithm is within `window` of `middle`."""
    low = _first_from(log_period, start, stop, middle - window)
    high = low
    while high < min(stop, low + 8) and log_period[high] < middle + window:  # Most windows hold next to none.
        high += 1
    if high == low + 8:
        high = _first_from(log_period, high, stop, middle + window)
    if high - low > 2 * _MOST_SCANNED:
        centre = _first_from(log_period, low, high, middle)
        low, high = max(low, centre - _MOST_SCANNED), min(high, centre + _MOST_SCANNED)
    return low, high


@kernel
def _first_from(values: Reals, low: int, high: int, least: float) -> int:
    while low < high:
        half = (low + high) // 2
        low, high = (half + 1, high) if values[half] < least else (low, half)
    return low


@kernel
def separation(direction: Reals, place: int, other: int) -> float:
    squared = 0.0
    for axis in range(3):
        squared += (direction[place, axis] - direction[other, axis]) ** 2
    return math.sqrt(squared)


@kernel
def count_within(distances: Reals, counts: Reals, place: int, distance: float, most: int) -> float:
    """How many detections lie so near a place. Beyond its neighbours, they are taken to be as dense as among them."""
    last, end = 0, distances.shape[1] - 1
    while last < end and distances[place, last + 1] <= 1.05 * distance:  # A ring of beams counts whole.
        last += 1
    if last == end and distance > distances[place, last] > 0:
        return min(counts[place, last] * (distance / distances[place, last]) ** 2, most)
    return counts[place, last]


def brightest_around(nearby: Nearby, snr: NDArray[np.floating], chosen: Flags, window: Reals | float) -> Flags:
    """Which of the `chosen` have no brighter one of them within reach, and within `window` in log period."""
    result = chosen.copy()
    _outshine(nearby, snr.astype(np.float64), chosen, window + np.zeros(len(snr)), result)
    return result


@kernel
def _outshine(nearby: Nearby, snr: Reals, chosen: Flags, window: Reals, remains: Flags) -> None:
    log_period, places, edges, direction, reach, buckets = nearby[:6]
    for row in range(len(snr)):
        place = places[row]
        for which in range(buckets.shape[1]):
            bucket = buckets[place, which]
            if bucket < 0 or not remains[row]:
                break
            low, high = stretch(log_period, edges[bucket], edges[bucket + 1], log_period[row], window[row])
            for other in range(low, high):
                is_brighter = chosen[other] and (snr[other] > snr[row] or (snr[other] == snr[row] and other < row))
                if is_brighter and separation(direction, place, places[other]) <= reach[place]:
                    remains[row] = False
                    break
