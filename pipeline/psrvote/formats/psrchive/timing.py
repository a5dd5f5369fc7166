"""When an archive's sub-integrations were observed."""

import math

import numpy as np

from psrvote.arrays import Bytes, Integers, Reals
from psrvote.formats.psrchive.layout import DAY_FRACTIONS, DAYS, SECONDS, values_of
from psrvote.kernels.compiled import kernel
from psrvote.kernels.loops import counted
from psrvote.sky import DAY_S

_SLACK_S = 0.01


@kernel
def stated_times(data: Bytes, places: Integers, parts: int, date: tuple[float, float]) -> Reals:
    """The seconds to the middle of each of the file's rows. `date` is the day and fraction that dates count from."""
    rows = counted(parts)
    times = values_of(data, places, SECONDS, rows, 1, 1, 0.0)
    days = values_of(data, places, DAYS, rows, 1, 1, 0.0)
    fractions = values_of(data, places, DAY_FRACTIONS, rows, 1, 1, 0.0)
    for row in range(parts):
        times[row] += ((days[row] - date[0]) + (fractions[row] - date[1])) * DAY_S
    return times


@kernel
def settle_times(times_s: Reals, lengths_s: Reals, period_s: float) -> float:
    """Count these times, which are in order, from the start of the first row, and return when that was.

    A row's stated time is rounded to that of a pulse, so their lengths place rows that follow each other better.
    """
    has_lengths = True
    for length in lengths_s:
        has_lengths &= length >= 0
    end, least_late, most_late, has_times = 0.0, math.inf, -math.inf, True
    for part in range(len(times_s)):
        lengths_s[part] = lengths_s[part] if has_lengths else 0.0
        late = times_s[part] - (end + lengths_s[part] / 2)
        end += lengths_s[part]
        least_late, most_late = min(least_late, late), max(most_late, late)
        has_times &= math.isfinite(late)
    first, last, rounding_s = times_s[0], times_s[-1], period_s + _SLACK_S
    start_s = first - lengths_s[0] / 2
    if not rounding_s < abs(start_s) < math.inf or abs(first) + abs(last) < _SLACK_S:
        start_s = 0.0
    has_gaps = has_times and most_late - least_late > rounding_s and last > first
    end = 0.0
    for part in range(len(times_s)):
        times_s[part] = times_s[part] - start_s if has_gaps else end + lengths_s[part] / 2
        end += lengths_s[part]
    return start_s


@kernel
def spans_of(times_s: Reals, lengths_s: Reals, duration_s: float, tall: int) -> Reals:
    """When each group of `tall` rows starts and ends, as shares of the observation."""
    spans = np.empty((-(-len(times_s) // tall), 2))
    for group in range(len(spans)):
        first, last = group * tall, min((group + 1) * tall, len(times_s)) - 1
        spans[group, 0] = min(max((times_s[first] - lengths_s[first] / 2) / duration_s, 0.0), 1.0)
        spans[group, 1] = min(max((times_s[last] + lengths_s[last] / 2) / duration_s, 0.0), 1.0)
    return spans
