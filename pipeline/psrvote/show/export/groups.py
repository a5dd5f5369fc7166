"""groups.csv: a run's groups, best first."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.columns import as_array, with_columns
from psrvote.sifting.odds import Terms
from psrvote.sifting.orbits import Orbit
from psrvote.sifting.outcome import Sifting

GROUP_COLUMNS = (
    *("rank", "group", "status", "log_odds", "why", "period_s", "dm", "snr"),
    *("ra_deg", "dec_deg", "ra_error_deg", "dec_error_deg", "position_correlation"),
    *("detections", "beams", "days", "id", "path", "votes", "known_pulsar", "verdict", "first_seen", "last_grown"),
    *(f"odds_{name}" for name in Terms._fields),
    *("nearest_pulsar", "nearest_deg", "nearest_period_s", "nearest_dm", "period_swing", *Orbit._fields),
)


def groups_table(sifting: Sifting, verdicts: pa.Table) -> pa.Table:
    """The table of `GROUP_COLUMNS`. `verdicts` has the `row` and `verdict` of the labelled candidates."""
    groups = with_columns(sifting.groups, verdict=verdicts_of_groups(sifting, verdicts))
    odds = [name for name in GROUP_COLUMNS if "odds" in name]
    rounded = {name: np.round(as_array(groups[name]).astype(np.float64), 2) + 0 for name in odds}
    return with_columns(groups, **rounded, snr=groups["snr"].cast(pa.float32())).select(GROUP_COLUMNS)


def verdicts_of_groups(sifting: Sifting, verdicts: pa.Table) -> pa.ChunkedArray:
    """Each group has that of its best member with one, so that it outlasts the coming of a brighter detection."""
    label = pc.index_in(sifting.table["row"], verdicts["row"].combine_chunks())
    worst_first = sifting.leaders_first(np.flatnonzero(as_array(label.is_valid())))[::-1]
    chosen = np.full(len(sifting.groups), -1)
    chosen[sifting.group_numbers[worst_first] - 1] = as_array(label, -1)[worst_first]
    return verdicts["verdict"].take(pa.array(chosen, mask=chosen < 0))
