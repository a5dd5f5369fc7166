"""Which entries count: of those that are one candidate, one."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array, in_rows_of, numbered, with_columns
from psrvote.cores import in_threads
from psrvote.inputs.scored import Kind
from psrvote.store import ledger
from psrvote.store.candidates import Store
from psrvote.store.database import Database
from psrvote.store.marks import HEADER_MARKS
from psrvote.store.record import CANDIDATES, ENTRIES, FILES, UNCOUNTED
from psrvote.store.variables import ENTRY_SCHEMA, UNCOUNTED_SCHEMA, State, are_counted

_PAGE = 1 << 18

_INPUT_SCHEMA = pa.schema({"entry": pa.int64(), "place": pa.int64(), "gone": pa.bool_()})
_MATCHED_BY = ("id", "path", "scores_mark", *HEADER_MARKS)


class Counted(NamedTuple):
    """For each row of a store."""

    entry: Integers
    """The entry for which it counts, or -1."""

    gone: Flags
    """Whether that entry's file is gone."""


def entries_of_pieces(pages: Iterable[pa.Table], column: str) -> Iterator[pa.Table]:
    """A row for each entry of some pieces, in order: its number `entry`, and one column of its piece."""
    for pieces in pages:
        counts = as_array(pieces["entries"])
        edges = np.append(0, np.cumsum(counts))
        shift, values = as_array(pieces["first"]) - edges[:-1], as_array(pieces[column])
        for start in range(0, edges[-1], _PAGE):
            stop = min(start + _PAGE, edges[-1])
            within = np.diff(edges.clip(start, stop))
            yield pa.table(
                {"entry": np.arange(start, stop) + np.repeat(shift, within), column: np.repeat(values, within)}
            )


def input_entries(store: Store, names: Sequence[str] = ()) -> Iterator[pa.Table]:
    """The entries of the files that count, in path order: `entry`, `place` in that order, `gone`, and these columns."""
    pieces = store.pages(FILES, ["first", "entries", "state"])
    counting = (page.filter(are_counted(page["state"])) for page in pieces)

    def read(task: tuple[int, pa.Table]) -> pa.Table:
        number, page = task
        entry, gone = as_array(page["entry"]), as_array(page["state"]) == State.GONE
        place = np.arange(number * _PAGE, number * _PAGE + len(entry))
        return with_columns(store.read(ENTRIES, names, entry), entry=entry, place=place, gone=gone)

    return in_threads(read, enumerate(in_rows_of(_PAGE, entries_of_pieces(counting, "state"))))


def load_namesakes(store: Store, db: Database) -> Flags:
    """Load the entries that share their id with another. Returns, for every entry, whether it is a candidate.

    Sorting the ids' marks here takes a quarter of the time that DuckDB takes to group them.
    """
    marks = np.empty(store.length(ENTRIES), np.uint64)
    for number, page in enumerate(store.pages(ENTRIES, ["id_mark"])):
        marks[store.span(ENTRIES, number)] = as_array(page[0])
    is_candidate = marks != 0
    marks.sort()
    marks = marks[len(marks) - np.count_nonzero(is_candidate) :]
    repeated = marks[1:][marks[1:] == marks[:-1]]
    del marks

    schema = pa.schema({"entry": pa.int64(), "id_mark": pa.uint64()})
    db.load("repeated_marks", pa.schema({"id_mark": pa.uint64()}), [pa.table({"id_mark": repeated})])
    db.load("marks", schema, numbered(store.pages(ENTRIES, ["id_mark"]), "entry") if len(repeated) else [])
    names = ["id", "reading_mark", "stand_in"]
    suspects = db.pages(ledger.namesakes())
    namesakes = (
        with_columns(store.read(ENTRIES, names, as_array(page["entry"])), entry=page["entry"]) for page in suspects
    )
    db.load("namesakes", pa.schema([schema.field("entry"), *map(ENTRY_SCHEMA.field, names)]), namesakes)
    db.drop("marks", "repeated_marks")
    return is_candidate


def count_entries(store: Store, db: Database) -> tuple[Store, Counted]:
    """Decide which entry each row counts for, and list the entries that do not count. `db` has the `namesakes`."""
    copies, originals = _copies(store, db)
    original_rows = np.append(store.array(ENTRIES, "row", originals), -1)
    is_copy = np.zeros(store.length(ENTRIES), bool)
    is_copy[copies] = True
    counted = Counted(np.full(store.length(CANDIDATES), -1), np.zeros(store.length(CANDIDATES), bool))

    def uncounted() -> Iterator[pa.Table]:
        for page in input_entries(store, ["row"]):
            entry, row, gone = (as_array(page[name]) for name in ("entry", "row", "gone"))
            stands = (row >= 0) & ~is_copy[entry]
            counted.entry[row[stands]] = entry[stands]
            counted.gone[row[stands & gone]] = True
            rest = entry[~stands]
            same_as = np.where(is_copy[rest], original_rows[np.searchsorted(copies, rest)], -1)
            kind = store.array(ENTRIES, "kind", rest)
            yield pa.table({"entry": rest, "kind": kind, "gone": gone[~stands], "row": same_as}, UNCOUNTED_SCHEMA)

    store = _with_causes(store.write_table(UNCOUNTED, UNCOUNTED_SCHEMA, uncounted()))
    return store.changed(counted=int(np.count_nonzero(counted.entry >= 0))), counted


def uncounted_entries(store: Store, kind: Kind, names: Sequence[str]) -> Iterator[pa.Table]:
    """Columns of the entries of one kind that are not in the table, as far as their files are still there.

    Those of the kind CANDIDATE are copies, and `row` is their original's.
    """
    for page in store.pages(UNCOUNTED):
        chosen = page.filter((as_array(page["kind"]) == kind) & ~as_array(page["gone"]))
        if len(chosen):
            yield with_columns(store.read(ENTRIES, names, as_array(chosen["entry"])), row=chosen["row"])


def present_entries(store: Store, names: Sequence[str] = ()) -> Iterator[pa.Table]:
    """`input_entries` with `counted`, and with the `row` that counts for each, or -1 if it is no candidate."""
    others = store.read(UNCOUNTED, ["entry", "row"])
    is_counted = np.ones(store.length(ENTRIES), bool)
    is_counted[as_array(others["entry"])] = False
    other_rows, done = as_array(others["row"]), 0
    for page in input_entries(store, [*names, "row"]):
        counted, row = is_counted[as_array(page["entry"])], as_array(page["row"]).copy()
        count = int(np.count_nonzero(~counted))
        row[~counted] = other_rows[done : done + count]  # They are in path order too.
        done += count
        yield with_columns(page, row=row, counted=counted)


def _copies(store: Store, db: Database) -> tuple[Integers, Integers]:
    """The entries that are copies, in ascending order, and the original of each."""
    stand_in = store.array(ENTRIES, "stand_in")
    is_mixed = stand_in.any() and not stand_in.all()
    if not is_mixed and not db.count("FROM namesakes"):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    schema = pa.schema([*_INPUT_SCHEMA, *map(ENTRY_SCHEMA.field, _MATCHED_BY)])
    for table, wanted in ("stand_ins", stand_in), ("folds", ~stand_in):
        db.load(table, schema, _candidates_among(store, wanted) if is_mixed else [])
    db.keep("files_of_stand_ins", ledger.files_of_stand_ins())
    db.drop("stand_ins", "folds")
    db.load("inputs", _INPUT_SCHEMA, input_entries(store))
    found = db.table(ledger.copies())
    return as_array(found["entry"]), as_array(found["original"])


def _candidates_among(store: Store, wanted: Flags) -> Iterator[pa.Table]:
    for page in input_entries(store, ["row"]):
        page = page.filter(wanted[as_array(page["entry"])] & (as_array(page["row"]) >= 0))
        stored = store.read(ENTRIES, _MATCHED_BY, as_array(page["entry"]))
        yield with_columns(page, **{name: stored[name] for name in _MATCHED_BY})


def _with_causes(store: Store) -> Store:
    """The store with how many entries are copies, and how many were rejected or passed over for each cause."""
    causes: dict[Kind, Counter[str]] = {Kind.REJECTED: Counter(), Kind.PASSED_OVER: Counter()}
    for kind, by_cause in causes.items():
        for page in uncounted_entries(store, kind, ["reason"]):
            for reason in pc.value_counts(page["reason"]).to_pylist():
                by_cause[os.fsdecode(reason["values"]).partition(":")[0]] += reason["counts"]
    del causes[Kind.PASSED_OVER][""]  # The entry that shows an empty file to have been read.
    passed_over = Counter(dict(sorted(causes[Kind.PASSED_OVER].items()))) + Counter(store.record.inputs.passed_over)
    return store.changed(
        copies=sum(map(len, uncounted_entries(store, Kind.CANDIDATE, ["kind"]))),
        rejections=dict(sorted(causes[Kind.REJECTED].items())),
        passed_over=dict(passed_over.most_common()),
    )
