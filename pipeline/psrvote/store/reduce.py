"""Reduce: bringing a store up to a plan. New rows go at its end, and only the chunks that change are written."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array, conformed, with_columns
from psrvote.cores import in_threads
from psrvote.job import HERE, Workers
from psrvote.store.appending import STORED_ENTRY_SCHEMA, Appending, Arrivals
from psrvote.store.candidates import Store
from psrvote.store.counting import Counted, count_entries, load_namesakes
from psrvote.store.database import Database, database
from psrvote.store.descriptions import Descriptions, joined_extras
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Holder, Plan
from psrvote.store.record import CANDIDATES, ENTRIES, FILES, SIFTING_TABLES, Record, Tally
from psrvote.store.spool import deserialised, serialised
from psrvote.store.variables import (
    CORRECTABLE,
    PER_MODEL,
    PIECE_SCHEMA,
    candidate_schema,
    from_file,
    of_model,
    opinion_schema,
    reading_schema,
)
from psrvote.store.voting import votes_from


class Reduction:
    """Its chunks are staged in the folder `work`, where they change nothing until `committing.commit` has them."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        holders: Sequence[Holder],
        work: Path,
        grow: bool = True,
        image_nets: str = "",
    ) -> None:
        """Unless it is to `grow` the run's store, it makes a whole new one.

        A caller that will ask some `image_nets` names them, and other nets' opinions are dropped. Otherwise they stay.
        """
        self._image_nets = image_nets or next((holder.image_nets for holder in holders if holder.image_nets), "")
        self._plan = plan
        self._work = work
        self._descriptions = Descriptions(plan.inputs.descriptions, folder.descriptions)
        own = _store_to_grow(plan, folder, holders) if grow else None
        self._old = own or _empty_store(plan, work)
        self._holders = [self._old, *(holder for holder in holders if holder is not self._old)]
        self._appending = Appending(self._old, self._holders, work)

    def store(self, workers: Workers = HERE, tallies: dict[str, Tally] | None = None) -> Store:
        """The store as the plan wants it, with the votes that were held. It keeps those of `tallies` too."""
        self._old.discard_damage()
        store = self._appending.write_pieces(self._next_revision(), self._plan)
        store = self._with_columns(store, tallies or {})
        self._appending.write_entries(store, workers)
        with database(self._work) as db:
            opens_row = self._appending.assign_rows(store, load_namesakes(store, db), db)
            rows = self._old.length(CANDIDATES) + int(opens_row.sum())
            tables = chain(*self._plan.inputs.descriptions)
            extras = joined_extras([store.file_extras, *(table["extras"] for table in tables)])
            store = store.with_table(CANDIDATES, candidate_schema(store.record, extras), rows)
            store, counted = count_entries(store, db)
        with database(self._work) as db:
            update = partial(_update_chunk, self._old.changed(sifting=None), store, self._descriptions)
            workers.map("reduce", update, self._updates(store, counted, opens_row, db))
        return store

    def used_up(self) -> list[Holder]:
        """The holders that have nothing left that the store lacks."""
        used_up = []
        for number, holder in enumerate(self._holders[1:], 1):
            if holder.scores.shared_with(self._plan.scores) < len(holder.scores.names):
                continue
            if isinstance(holder, Store):
                pieces = sum(np.count_nonzero(as_array(page["score_count"]) > 0) for page in holder.pieces())
                if not holder.is_sound or self._appending.pieces_taken[number] < pieces:
                    continue
            used_up.append(holder)
        return used_up

    def _next_revision(self) -> Store:
        old, plan = self._old.record, self._plan
        record = Record(
            old.identity,
            os.urandom(8).hex(),
            plan.scores,
            plan.model,
            tables={table: shape for table, shape in old.tables.items() if table not in SIFTING_TABLES},
            inputs=plan.inputs,
            image_nets=self._image_nets,
        )
        return Store(self._old.path, record, staging=self._work / "candidates.zarr")

    def _with_columns(self, store: Store, others: dict[str, Tally]) -> Store:
        """The store with the models and the files' extra columns of every holder that has given it rows."""
        givers = [self._old, *(self._holders[number] for number in self._appending.pieces_taken)]
        tallies: dict[str, Tally] = {}
        for giver in reversed(givers):
            if isinstance(giver, Store):
                tallies |= giver.record.tallies
        tallies |= others
        tallies.pop(self._plan.model, None)
        file_extras = joined_extras(giver.file_extras for giver in givers)
        return store.changed(tallies=tallies | {self._plan.model: self._plan.tally}, file_extras=file_extras)

    def _updates(self, store: Store, counted: Counted, opens_row: Flags, db: Database) -> Iterator["_ChunkUpdate"]:
        has_changed = in_threads(partial(self._has_changed, store, counted), store.numbers())
        changed = list(compress(store.numbers(), has_changed))
        lines = self._descriptions.lines_about((_paths(store, counted, number) for number in changed), db)
        lines_by_chunk = _cut_at(lines, [store.span(CANDIDATES, number).stop for number in changed])
        growing = self._appending.new_rows(opens_row)
        for number, own_lines in zip(changed, lines_by_chunk, strict=True):
            span, arrivals = store.span(CANDIDATES, number), None
            if span.stop > self._old.length(CANDIDATES):
                grown, arrivals = next(growing)
                assert grown == number
            steps = pa.table({"step": np.diff(counted.entry[span], prepend=0), "gone": counted.gone[span]})
            yield _ChunkUpdate(number, arrivals, serialised(steps, "zstd"), own_lines)

    def _has_changed(self, store: Store, counted: Counted, number: int) -> bool:
        old, span = self._old, store.span(CANDIDATES, number)
        if old.span(CANDIDATES, number) != span:
            return True
        if old.record.inputs.descriptions != self._descriptions.by_command or old.extras != store.extras:
            return True
        # The latest model's columns are for `vote` to make.
        left_to_vote = {*PER_MODEL, *(of_model(name, store.record.model) for name in PER_MODEL)}
        lacking = {*store.columns(CANDIDATES)} - {*old.columns(CANDIDATES)}
        lacking |= {name for _, name, damaged in old.damage if damaged == number}
        if lacking - left_to_vote or old.image_nets != store.image_nets:
            return True
        return not (
            np.array_equal(old.array(CANDIDATES, "entry", span), counted.entry[span])
            and np.array_equal(old.array(CANDIDATES, "gone", span), counted.gone[span])
        )


def _store_to_grow(plan: Plan, folder: RunFolder, holders: Sequence[Holder]) -> Store | None:
    """The run's own store of the plan's scores, unless damage has taken rows from it."""
    for holder in holders:
        if not isinstance(holder, Store) or holder.path.parent != folder.path:
            continue
        if holder.scores.key == plan.scores.key and holder.is_sound:
            return holder
    return None


def _empty_store(plan: Plan, work: Path) -> Store:
    store = Store(work / "candidates.zarr", Record(os.urandom(8).hex(), "", plan.scores))
    store = store.with_table(CANDIDATES, candidate_schema(store.record, {}), 0)
    return store.with_table(ENTRIES, STORED_ENTRY_SCHEMA, 0).with_table(FILES, PIECE_SCHEMA, 0)


def _cut_at(pages: Iterator[pa.Table], stops: list[int]) -> Iterator[pa.Buffer | None]:
    """From pages in order of `row`, what comes before each of these rows and after the last, if anything does."""
    page = next(pages, None)
    for stop in stops:
        parts = []
        while page is not None:
            count = np.searchsorted(page["row"], stop)
            parts.append(page[:count])
            if count < len(page):
                page = page[count:]
                break
            page = next(pages, None)
        yield serialised(pa.concat_tables(parts), "zstd") if parts else None


def _paths(store: Store, counted: Counted, number: int) -> pa.Table:
    """The `row` and `path` of those in a chunk that count."""
    span = store.span(CANDIDATES, number)
    rows = span.start + np.flatnonzero(counted.entry[span] >= 0)
    return with_columns(store.read(ENTRIES, ["path"], counted.entry[rows]), row=rows)


@dataclass(frozen=True)
class _ChunkUpdate:
    """Its tables are compressed, since dask's scheduler keeps every task in the driver's memory."""

    number: int

    arrivals: Arrivals | None
    """Its new rows."""

    counted: pa.Buffer
    """For each row, `gone`, and the `step` from the entry of the row before to its own."""

    lines: pa.Buffer | None
    """Those of users' tables that speak of its rows."""


def _update_chunk(old: Store, store: Store, descriptions: Descriptions, update: _ChunkUpdate) -> None:
    """On a worker: add a chunk's new rows, and work out again all that depends on which entries count."""
    number, steps = update.number, deserialised(update.counted)
    entry = np.cumsum(steps["step"])
    counted = entry >= 0
    rows = _grown(old, store, number, update.arrivals) if update.arrivals else _stored(old, store, number)

    # A row that does not count keeps the path that it last had.
    paths = store.read(ENTRIES, ["path"], entry[counted])[0].combine_chunks()
    path = pc.replace_with_mask(rows["path"].combine_chunks(), pa.array(counted), paths)
    columns = {"path": path, "counted": counted, "gone": steps["gone"], "entry": entry}

    lines = None
    if update.lines:
        lines = deserialised(update.lines)
        lines = with_columns(lines, row=as_array(lines["row"]) - store.span(CANDIDATES, number).start)
    columns |= descriptions.laid_over(rows, lines, store.extras)
    columns |= {name: rows[name] for name in opinion_schema(store.record).names}
    for model in store.record.tallies:
        columns |= votes_from(as_array(rows[of_model("outputs", model)]), counted, model)
    store.write_chunk(CANDIDATES, number, pa.table(columns))
    for name in CORRECTABLE.keys() - columns.keys():
        store.link_chunk(number, name, from_file(name))


def _stored(old: Store, store: Store, number: int, with_readings: bool = False) -> pa.Table:
    """What a chunk's rows held before. Without readings, only what is needed to work the rest out."""
    readings = reading_schema(len(store.scores.names))
    if not with_readings:
        readings = pa.schema(map(readings.field, ["file_extras", *map(from_file, CORRECTABLE)]))
    schema = pa.schema([*readings, *opinion_schema(store.record), ("path", pa.binary())])
    names = [name for name in schema.names if name in readings.names or old.has_chunk(name, number)]
    if old.image_nets != store.image_nets:
        names = [name for name in names if name != "image_probability"]
    return conformed(old.read(CANDIDATES, names, old.span(CANDIDATES, number)), schema)


def _grown(old: Store, store: Store, number: int, arrivals: Arrivals) -> pa.Table:
    """Write a chunk's readings and panels with the new ones behind them. Returns all of its rows."""
    stored, span = _stored(old, store, number, with_readings=True), old.span(CANDIDATES, number)

    def read(holder: Holder, entries: Integers) -> pa.Table:
        held = holder.readings(entries)
        if holder.image_nets != store.image_nets:
            held = held.select([name for name in held.column_names if name != "image_probability"])
        return with_columns(conformed(held, stored.schema), panels=held["panels"])

    new = arrivals.gather(read)
    rows = pa.concat_tables([stored, new.drop(["panels"])])
    store.write_chunk(CANDIDATES, number, rows.select(reading_schema(len(store.scores.names)).names))
    if new["panels"].null_count < len(new):
        store.write_panels(number, old.panels(np.arange(span.start, span.stop)) + new["panels"].to_pylist())
    return rows
