"""What a group is taken to be, which is the same in the log, the tables, the report and review."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array

NEW = "new"
UNCHECKED = "unchecked"
PROBABLY_KNOWN = "probably known"
KNOWN = "known"
INTERFERENCE = "interference"

STATUSES = NEW, UNCHECKED, PROBABLY_KNOWN, KNOWN, INTERFERENCE
"""In the order in which they deserve a look."""


def speaking_matches(members: pa.Table, group: Integers, groups: int) -> pa.Array:
    """For each group, the member whose match with a known pulsar speaks for it, or null.

    Among a bright new pulsar's many harmonics, one will match some pulsar's by chance, and says nothing.
    """
    rows = np.flatnonzero(as_array(members["known_pulsar"].is_valid()))
    matched = members.select(["harmonic", "group_harmonic", "weak_match", "chance"]).take(rows)
    is_weak, harmonic = as_array(matched["weak_match"]), as_array(matched["harmonic"])
    in_group = as_array(matched["group_harmonic"])
    speaks = (in_group == "1") | (in_group == harmonic) | ((harmonic == "1") & ~is_weak)
    surest_last = np.lexsort((as_array(matched["chance"]), is_weak))[::-1]
    rows = rows[surest_last[speaks[surest_last]]]
    match = np.full(groups, -1)
    match[group[rows]] = rows
    return pa.array(match, mask=match < 0)


def statuses(weak_match: pa.Array | pa.ChunkedArray, is_interference: Flags, is_checked: Flags) -> pa.Array:
    """Of each group. `weak_match` is null with no match. One `is_checked` with a position and a catalogue."""
    conditions = ~as_array(weak_match, True), as_array(pc.is_valid(weak_match)), is_interference, is_checked
    places = [STATUSES.index(status) for status in (KNOWN, PROBABLY_KNOWN, INTERFERENCE, NEW)]
    return pa.array(STATUSES).take(np.select(conditions, places, STATUSES.index(UNCHECKED)))
