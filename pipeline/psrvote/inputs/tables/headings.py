"""Matching a table's own headings to the scores that are wanted of it, where that is safe."""

import re
from collections.abc import Sequence

import numpy as np

from psrvote.inputs.tables.table import Table

_NUMBERED = re.compile(r"(|v|x|c|f|col|column|var|att|attr|attribute|feat|feature|score|field)[\s_.-]*(\d{1,4})")
_MOMENTS = {
    "mean": re.compile(r"mean|avg|average"),
    "deviation": re.compile(r"std|dev|sigma|\bsd\b"),
    "skewness": re.compile(r"ske?w"),
    "kurtosis": re.compile(r"kurt|\bek\b"),
}
_DM_CURVE = re.compile(r"dm|snr|curve")

Moment = tuple[str, str]
"""A curve and a statistic of it."""

LYON_MOMENTS = [(curve, statistic) for curve in ("profile", "dm") for statistic in _MOMENTS]
"""The scores of Lyon et al. (2016), in the order of the published tables."""


def by_number(table: Table, columns: Sequence[int]) -> list[int] | None:
    """The columns in the order of their numbers, if their headings only count them, as V1, V2 and V3 do."""
    found = [_NUMBERED.fullmatch(table.columns[column].strip().lower()) for column in columns]
    numbered = sorted((int(name[2]), column) for name, column in zip(found, columns, strict=True) if name)
    if len({number for number, _ in numbered}) < len(columns) or len({name[1] for name in found if name}) > 1:
        return None
    return [column for _, column in numbered]


def moment_named(heading: str) -> Moment | None:
    """What a heading such as `DM_stdev` or `Mean of the integrated profile` stands for."""
    words = re.sub(r"[^a-z]+", " ", heading.lower())
    statistics = [statistic for statistic, pattern in _MOMENTS.items() if pattern.search(words)]
    curve = "dm" if _DM_CURVE.search(words) else "profile"
    return (curve, statistics[0]) if len(statistics) == 1 else None


def by_moment(table: Table, columns: Sequence[int]) -> list[int] | None:
    """The columns in the order of `LYON_MOMENTS`, if their headings name those.

    The commonest header of HTRU2 calls its skewness kurtosis, and the reverse, so the values decide between the two.
    """
    places = {moment_named(table.columns[column]): column for column in columns}
    if len(columns) != len(LYON_MOMENTS) or places.keys() != set(LYON_MOMENTS):
        return None
    as_headed = [places[moment] for moment in LYON_MOMENTS]
    swapped = [as_headed[place] for place in (0, 1, 3, 2, 4, 5, 7, 6)]
    possible = [order for order in (as_headed, swapped) if _can_be_moments(table, order)]
    if len(possible) == 1:
        return possible[0]
    # A few rows, or values that have been scaled, do not decide. Then only the published headers are trusted.
    is_the_common_header = re.search(r"integrated.profile", table.columns[as_headed[0]].lower())
    published = swapped if is_the_common_header and swapped == list(columns) else as_headed
    return published if published == list(columns) else None


def _can_be_moments(table: Table, columns: Sequence[int]) -> bool:
    """Whether the first rows obey kurtosis ≥ skewness² − 2, as any curve does, rounding and a rare fault aside."""
    batch = next(table.batches(), None)
    if batch is None:
        return True
    skewness = np.array([table.numbers(batch, column) for column in columns[2::4]])
    kurtosis = np.array([table.numbers(batch, column) for column in columns[3::4]])
    with np.errstate(over="ignore"):
        return bool(np.mean(kurtosis < 0.95 * skewness**2 - 2.1) < 0.02)
