"""From an id or a path that someone has noted to the row that counts for that candidate now."""

import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.columns import as_array, with_columns
from psrvote.formats.ids import lasting_id
from psrvote.job import Workers
from psrvote.store.candidates import Store
from psrvote.store.marks import HEADER_MARKS, id_marks
from psrvote.store.record import CANDIDATES, ENTRIES, UNCOUNTED

_SAME_PERIOD = 1e-6
"""Another candidate that was written to the same path differs by far more."""


class _Sighting(NamedTuple):
    """An entry that was a candidate when it was read."""

    id: str
    path: bytes
    stand_in: bool
    scores_mark: int
    fold_mark: int
    named_fold_mark: int
    file_period_s: float

    now: int
    """The row that counts for it, or -1 if it is not among the latest inputs."""


def rows_of(store: Store, keys: Collection[str], workers: Workers) -> dict[str, list[int]]:
    """For each id or path that leads to a candidate that counts, its row. A path may lead to several.

    A candidate is followed when its file moves, and when its id changes though it is the same fold.
    """
    ids = [key for key in keys if lasting_id(key)]
    by_id = _sightings(store, "id", ids, workers)
    by_path = _sightings(store, "path", [os.fsencode(key) for key in keys if not lasting_id(key)], workers)
    seen = by_id | {os.fsdecode(path): sightings for path, sightings in by_path.items()}
    rows = {key: _rows(sightings) for key, sightings in seen.items()}
    last_seen = {key: seen[key][-1] for key in seen if not rows[key]}

    # It has moved; or it has been read again with the same scores; or it stood in for a file that has now been read.
    for column in "id", "scores_mark", *HEADER_MARKS:
        lost = {key: last for key, last in last_seen.items() if not rows[key] and getattr(last, column)}
        if column in HEADER_MARKS:
            lost = {key: last for key, last in lost.items() if last.stand_in}
        alike = _sightings(store, column, [getattr(last, column) for last in lost.values()], workers)
        for key, last in lost.items():
            found = _rows(alike[getattr(last, column)])
            rows[key] = found if len(found) == 1 else []

    # Or its header has been edited, so that it has another id at the same path.
    lost = {key: last for key, last in last_seen.items() if not rows[key]}
    at_path = _sightings(store, "path", [last.path for last in lost.values()], workers)
    for key, last in lost.items():
        rows[key] = _rows(later for later in at_path[last.path] if _is_same_fold(last, later))
    return {key: found for key, found in rows.items() if found}


def _rows(sightings: Iterable[_Sighting]) -> list[int]:
    return sorted({sighting.now for sighting in sightings} - {-1})


def _is_same_fold(one: _Sighting, other: _Sighting) -> bool:
    return math.isclose(one.file_period_s, other.file_period_s, rel_tol=_SAME_PERIOD)


def _sightings(store: Store, column: str, values: list[Any], workers: Workers) -> dict[Any, list[_Sighting]]:
    """By value, earliest first, the entries that have ever had one of these values."""
    found: dict[Any, list[_Sighting]] = defaultdict(list)
    if not values or not store.length(ENTRIES):
        return found
    if column == "id":  # Its marks are far quicker to read.
        search = partial(_search, store, "id_mark", pa.array(id_marks(pa.array(values, pa.string()))))
    else:
        search = partial(_search, store, column, pa.array(values, pa.binary() if column == "path" else pa.uint64()))
    entries = pa.concat_tables(workers.map("sift", search, store.numbers(ENTRIES)))

    copies = store.read(UNCOUNTED, ["entry", "row"])
    as_copy = copies["row"].take(pc.index_in(entries["entry"], copies["entry"].combine_chunks()))
    entries = with_columns(entries, now=pc.coalesce(as_copy, entries["now"]))
    for sighting in zip(*entries.select(_Sighting._fields).to_pydict().values(), strict=True):
        found[sighting[_Sighting._fields.index(column)]].append(_Sighting(*sighting))
    return found


def _search(store: Store, column: str, values: pa.Array, number: int) -> pa.Table:
    span = store.span(ENTRIES, number)
    numbers = span.start + np.flatnonzero(pc.is_in(store.read(ENTRIES, [column], span)[0], values))
    entries = store.read(ENTRIES, ["id", "path", "stand_in", "scores_mark", *HEADER_MARKS, "row"], numbers)
    entries = with_columns(entries, entry=numbers).filter(as_array(entries["row"]) >= 0)
    rows = store.read(CANDIDATES, ["entry", "file_period_s"], as_array(entries["row"]))
    now = np.where(as_array(rows["entry"]) == as_array(entries["entry"]), entries["row"], -1)
    return with_columns(entries, file_period_s=rows["file_period_s"], now=now)
