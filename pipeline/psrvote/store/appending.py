"""The first half of reduce: the store's new list of pieces, the entries that it lacked, and a row for each reading."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array, conformed, with_columns
from psrvote.job import Workers
from psrvote.store import ledger
from psrvote.store.candidates import Store
from psrvote.store.counting import entries_of_pieces
from psrvote.store.database import Database
from psrvote.store.plan import Holder, Plan
from psrvote.store.record import CANDIDATES, ENTRIES, FILES
from psrvote.store.spool import spool, spooled
from psrvote.store.variables import ENTRY_SCHEMA, PIECE_SCHEMA, are_counted

STORED_ENTRY_SCHEMA = ENTRY_SCHEMA.append(pa.field("row", pa.int64()))

_NEXT_SCHEMA = PIECE_SCHEMA.append(pa.field("holder", pa.int64()))

_OWN = 0
"""The number of the store that grows, among the holders. A piece that nothing holds has -1."""


@dataclass(frozen=True)
class Arrivals:
    """Where some entries are held that are on their way into the store."""

    holders: dict[int, Holder]

    runs: Integers
    """A row for each run of consecutive entries: its holder, its first entry there, and its length."""

    @classmethod
    def of(cls, entries: pa.Table, holders: Sequence[Holder]) -> "Arrivals":
        holder, entry = as_array(entries["holder"]), as_array(entries["entry"])
        starts = np.flatnonzero((np.diff(holder, prepend=-1) != 0) | (np.diff(entry, prepend=-1) != 1))
        runs = np.column_stack([holder[starts], entry[starts], np.diff(starts, append=len(entry))])
        return cls({number: holders[number] for number in np.unique(runs[:, 0]).tolist()}, runs)

    def gather(self, read: Callable[[Holder, Integers], pa.Table]) -> pa.Table:
        """What `read` gives of each, in order. Every holder is asked once."""
        holders, firsts, lengths = self.runs.T
        holder = np.repeat(holders, lengths)
        entry = np.arange(len(holder)) + np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
        tables = {number: read(self.holders[number], entry[holder == number]) for number in self.holders}
        if len(tables) == len(holders):
            return pa.concat_tables(tables[number] for number in holders.tolist())
        return pa.concat_tables(tables.values()).take(np.argsort(np.argsort(holder, kind="stable")))


class Appending:
    """What one command adds to the store `old`, which is the first of the `holders`."""

    def __init__(self, old: Store, holders: Sequence[Holder], work: Path) -> None:
        self._old = old
        self._holders = holders
        self._pieces = work / "pieces.arrow"

        self.pieces_taken: Counter[int] = Counter()
        """By holder, in the order of their first pieces."""

    def write_pieces(self, store: Store, plan: Plan) -> Store:
        """The store with its new list of pieces, and with room for their entries."""
        with plan.compared_with(self._holders, self._pieces.parent) as db:
            unread = db.count(f"SELECT DISTINCT path FROM ({ledger.gaps()})") + len(plan.inputs.faults)
            spool(
                self._pieces, (conformed(page, _NEXT_SCHEMA) for page in db.pages(ledger.next_pieces())), _NEXT_SCHEMA
            )
        store = store.write_table(FILES, PIECE_SCHEMA, self._renumbered())

        entries, fewest_scores = self._old.length(ENTRIES), len(plan.scores.names)
        for pieces in spooled(self._pieces):
            holder, count = as_array(pieces["holder"]), as_array(pieces["entries"])
            self.pieces_taken.update(holder[holder >= _OWN].tolist())
            entries += int(count[holder > _OWN].sum())
            in_table = (count > 0) & are_counted(pieces["state"])
            fewest_scores = int(as_array(pieces["score_count"])[in_table].min(initial=fewest_scores))
        store = store.changed(unread=unread, fewest_scores=fewest_scores)
        return store.with_table(ENTRIES, STORED_ENTRY_SCHEMA, entries)

    def _renumbered(self) -> Iterator[pa.Table]:
        """The pieces as the store lists them: the entries of other holders' follow its own."""
        end = self._old.length(ENTRIES)
        for pieces in spooled(self._pieces):
            is_new = as_array(pieces["holder"]) > _OWN
            count = as_array(pieces["entries"]) * is_new
            first = np.where(is_new, end + np.cumsum(count) - count, pieces["first"])
            yield conformed(with_columns(pieces, first=first), PIECE_SCHEMA)
            end += int(count.sum())

    def _new_entries(self) -> Iterator[pa.Table]:
        """The `holder` of each, and its number there, `entry`."""
        new = (pieces.filter(as_array(pieces["holder"]) > _OWN) for pieces in spooled(self._pieces))
        return entries_of_pieces(new, "holder")

    def write_entries(self, store: Store, workers: Workers) -> None:
        """Copy the new entries from their holders, all but their `row`."""
        tasks = self._by_chunk(ENTRIES, self._new_entries())
        workers.map("reduce", partial(_write_entries, self._old, store), tasks)

    def assign_rows(self, store: Store, is_candidate: Flags, db: Database) -> Flags:
        """Give each new candidate the row that has its very values, or else the next. `db` has the `namesakes`.

        Returns, for each new entry, whether it opens a row.
        """
        first_new, first_row = self._old.length(ENTRIES), self._old.length(CANDIDATES)
        opens_row = is_candidate[first_new:]
        db.keep("repeated", ledger.repeated_readings(first_new))
        for repeated in db.pages("FROM repeated"):
            opens_row[as_array(repeated["entry"]) - first_new] = False

        rows: Integers = np.cumsum(opens_row, dtype=np.int64)
        rows += first_row - 1
        rows[~opens_row] = -1
        for repeated in db.pages("FROM repeated ORDER BY earlier"):
            entry, earlier = as_array(repeated["entry"]) - first_new, as_array(repeated["earlier"])
            was_stored = earlier < first_new
            rows[entry[was_stored]] = self._old.array(ENTRIES, "row", earlier[was_stored])
            rows[entry[~was_stored]] = rows[earlier[~was_stored] - first_new]

        for number in store.numbers(ENTRIES):
            span = store.span(ENTRIES, number)
            if span.stop > first_new:
                stored = self._old.array(ENTRIES, "row", self._old.span(ENTRIES, number))
                new = rows[max(span.start - first_new, 0) : span.stop - first_new]
                store.write_chunk(ENTRIES, number, pa.table({"row": np.append(stored, new)}))
        return opens_row

    def new_rows(self, opens_row: Flags) -> Iterator[tuple[int, Arrivals]]:
        """The number of each chunk of candidates that grows, and where its new rows are held."""

        def first_entries() -> Iterator[pa.Table]:
            done = 0
            for entries in self._new_entries():
                yield entries.filter(opens_row[done : done + len(entries)])
                done += len(entries)

        return self._by_chunk(CANDIDATES, first_entries())

    def _by_chunk(self, table: str, arriving: Iterable[pa.Table]) -> Iterator[tuple[int, Arrivals]]:
        """The first fill up the table's last chunk."""
        size = self._old.chunk_size(table)
        number, filled = divmod(self._old.length(table), size)
        waiting: list[pa.Table] = []
        for entries in arriving:
            while filled + len(entries) >= size:
                waiting.append(entries[: size - filled])
                yield number, Arrivals.of(pa.concat_tables(waiting), self._holders)
                entries = entries[size - filled :]
                number, filled, waiting = number + 1, 0, []
            if len(entries):
                waiting.append(entries)
                filled += len(entries)
        if waiting:
            yield number, Arrivals.of(pa.concat_tables(waiting), self._holders)


def _write_entries(old: Store, store: Store, task: tuple[int, Arrivals]) -> None:
    number, arrivals = task
    stored = old.read(ENTRIES, ENTRY_SCHEMA.names, old.span(ENTRIES, number))
    new = arrivals.gather(lambda holder, entries: holder.entries(entries))
    store.write_chunk(ENTRIES, number, pa.concat_tables([stored, new]))
