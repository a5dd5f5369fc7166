"""What a group of detections is taken to be, which is the same in the log, the tables, the report and review."""

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Integers, Reals

NEW = "new"
UNCHECKED = "unchecked"
PROBABLY_KNOWN = "probably known"
KNOWN = "known"
INTERFERENCE = "interference"

STATUSES = NEW, UNCHECKED, PROBABLY_KNOWN, KNOWN, INTERFERENCE
"""In the order in which they deserve a look."""

_ANOTHER_DAY = 0.5


def statuses(group: Integers, secure: Flags, weak: Flags, many_beams: Flags, checked: Flags) -> pa.Array:
    """The status of each candidate's group. A candidate is `checked` if it has a position and there is a catalogue."""
    conditions = [np.bincount(group, flags)[group] > 0 for flags in (secure, weak, many_beams, checked)]
    places = [STATUSES.index(status) for status in (KNOWN, PROBABLY_KNOWN, INTERFERENCE, NEW)]
    return pa.array(STATUSES).take(np.select(conditions, places, STATUSES.index(UNCHECKED)))


def days_seen(group: Integers, mjd: Reals, at_its_period: Flags) -> Integers:
    """For each candidate, on how many days its group was seen at its own period. A night counts as one."""
    rows = np.flatnonzero(at_its_period & (mjd > 0))
    rows = rows[np.lexsort((mjd[rows], group[rows]))]
    is_later = (np.diff(group[rows]) == 0) & (np.diff(mjd[rows]) > _ANOTHER_DAY)
    return 1 + np.bincount(group[rows[1:][is_later]], minlength=group.max(initial=0) + 1)[group]
