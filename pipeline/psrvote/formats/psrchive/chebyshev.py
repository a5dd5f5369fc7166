"""TEMPO2's predictors, whose phase is a Chebyshev series in time and radio frequency, in segments of time."""

from itertools import accumulate
from operator import mul

import numpy as np

from psrvote.arrays import Reals
from psrvote.formats.polycos import MAX_TERMS, nearest
from psrvote.kernels.compiled import kernel
from psrvote.sky import DAY_S

MAX_SEGMENTS = 1024

_KEYS = ("TIME_RANGE", "FREQ_RANGE", "NCOEFF_TIME", "NCOEFF_FREQ", "COEFFS")


def predicted_periods(numbers: dict[str, list[float]], mjds: Reals, centre_mhz: float) -> Reals | None:
    """The period at each time, from a predictor's numbers by their keys. None if they do not fit together."""
    times, bands, time_orders, band_orders, terms = (numbers.get(key, []) for key in _KEYS)
    segments = len(time_orders)
    if not 0 < segments <= MAX_SEGMENTS or not len(times) == len(bands) == 2 * segments == 2 * len(band_orders):
        return None
    if not all(1 <= order <= MAX_TERMS and order.is_integer() for order in time_orders + band_orders):
        return None
    ends = list(accumulate(map(mul, time_orders, band_orders)))
    if ends[-1] != len(terms):
        return None
    table = np.array([times[::2], times[1::2], bands[::2], bands[1::2], time_orders, band_orders, ends]).T
    return _periods(table[nearest((table[:, 0] + table[:, 1]) / 2, mjds)], np.array(terms), mjds, centre_mhz)


@kernel
def _periods(segments: Reals, terms: Reals, mjds: Reals, centre_mhz: float) -> Reals:
    """`segments` has a row for each time, which describes the segment that is nearest to it."""
    periods = np.empty(len(mjds))
    for row in range(len(mjds)):
        start, stop, low, high, time_orders, band_orders, end = segments[row]
        in_time = 2 * (mjds[row] - start) / (stop - start) - 1
        in_band = 2 * (centre_mhz - low) / (high - low) - 1 if high != low else 0.0
        # The slope of the n-th polynomial is n times the one before it of the second kind.
        slope, before, second_kind = 0.0, 0.0, 1.0
        for order in range(1, int(time_orders)):
            at = int(end - (time_orders - order) * band_orders)
            slope += order * second_kind * _series(terms[at : at + int(band_orders)], in_band)
            before, second_kind = second_kind, 2 * in_time * second_kind - before
        periods[row] = (stop - start) / 2 * DAY_S / slope
    return periods


@kernel
def _series(terms: Reals, x: float) -> float:
    """The value of a Chebyshev series whose first term is stored doubled."""
    value, before, polynomial = terms[0] / 2, 1.0, x
    for term in terms[1:]:
        value += term * polynomial
        before, polynomial = polynomial, 2 * x * polynomial - before
    return value
