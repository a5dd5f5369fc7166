"""Reduce: from a plan and whatever holds its files' rows to a new store, which then takes the old one's place."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array, in_rows_of, with_columns
from psrvote.inputs.scored import Kind
from psrvote.nets.loading import shipped_images
from psrvote.scores.facts import FACTS, TEXTS
from psrvote.store.block import Block
from psrvote.store.candidates import Store, is_derived
from psrvote.store.copies import Copies, find_copies
from psrvote.store.descriptions import Descriptions
from psrvote.store.folder import RunFolder
from psrvote.store.gathering import Spans
from psrvote.store.pieces import PIECES, Holder, spool, spooled
from psrvote.store.plan import Plan, cover
from psrvote.store.record import CANDIDATES, ENTRIES, FILES, Record, Tally
from psrvote.store.variables import PER_MODEL, of_model
from psrvote.store.voting import voted_columns

CHUNK = 65_536
_SMALLEST_CHUNK, _FEWEST_CHUNKS = 2048, 8

_ENTRIES = pa.schema(
    {"path": pa.binary(), "id": pa.string(), "kind": pa.int8(), "reason": pa.binary()}
    | {"row": pa.int64(), "counted": pa.bool_(), "gone": pa.bool_()}
)
_SPARE = pa.schema([*PIECES, ("holder", pa.int64()), ("first", pa.int64())])


class Map(Protocol):
    """Like `map`, but it may send its items to workers, as tasks of the given name."""

    def __call__(self, name: str, function: Callable[[Any], Any], items: Iterable[Any], /) -> Iterable[Any]: ...


def here(_: str, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return list(map(function, items))


@dataclass
class Reduction:
    """It is made in the folder `work`, and changes nothing else until it is committed."""

    plan: Plan
    holders: Sequence[Holder]
    work: Path
    map: Map = here
    descriptions: Descriptions | None = None

    _used: Counter[int] = field(default_factory=Counter, init=False)
    """By holder, how many of its pieces count."""

    _spare: Counter[int] = field(default_factory=Counter, init=False)
    _runs: list[Integers] = field(default_factory=list, init=False)

    def store(self, tallies: dict[str, Tally] | None = None) -> Store:
        """The new store, with the votes that were held. It keeps those of the models in `tallies` too."""
        plan = self.plan
        record = Record(os.urandom(8).hex(), plan.scores, plan.model, {}, inputs=vars(plan.inputs))
        store = self._write_files(Store(self.work / "candidates.zarr", record))
        spans = Spans.joined(self._runs, dict(enumerate(self.holders)))
        stores = [each for each in spans.holders.values() if isinstance(each, Store)]
        earlier = {model: tally for each in reversed(stores) for model, tally in each.record.tallies.items()}
        tallies = earlier | (tallies or {}) | {plan.model: plan.tally}
        copies = _copies(spans)
        rows = int(copies.counted.sum())
        chunk = 1 << int(np.clip(rows // _FEWEST_CHUNKS, _SMALLEST_CHUNK, CHUNK) - 1).bit_length()
        store = store.changed(tallies=tallies, image_nets=shipped_images().fingerprint)
        store = store.with_table(CANDIDATES, _schema(store.record, self._extras(spans)), rows, chunk)
        store = store.with_table(ENTRIES, _ENTRIES, len(spans), CHUNK)
        list(self.map("reduce", _call, self._jobs(store, spans, copies)))
        counts = sum(
            (_count_entries(store, each) for each in range(store.record.chunks(ENTRIES))), Counter[tuple[int, str]]()
        )
        by_kind = {kind: {why: n for (each, why), n in sorted(counts.items()) if each == kind} for kind in Kind}
        return store.changed(
            copies=sum(by_kind[Kind.CANDIDATE].values()),
            rejections=by_kind[Kind.REJECTED],
            passed_over=dict((Counter(by_kind[Kind.PASSED_OVER]) + Counter(plan.inputs.passed_over)).most_common()),
        )

    def commit(self, store: Store, folder: RunFolder, name: str | None = None) -> Store:
        """Put the store in the run. What it replaces is removed, once the rows that it lacks are safe in blocks."""
        target = folder.path / name if name else folder.candidates
        replaced = self._set_aside_spare_rows(store, folder)
        shutil.rmtree(folder.next_candidates, ignore_errors=True)
        store.save().path.rename(folder.next_candidates)
        if target.exists():
            old = next((each for each in self.holders if each.path == target), None)
            stem = f"candidates-{old.scores.key}" if old and not _is_damaged(old) else "store/damaged"
            aside = (folder.path / f"{stem}{f'-{n}' * (n > 1)}.zarr" for n in count(1))
            target.rename(
                self.work / "replaced.zarr" if old in replaced else next(each for each in aside if not each.exists())
            )
        if folder.next_candidates.exists():
            folder.next_candidates.rename(target)
        for holder in replaced:
            if isinstance(holder, Block):
                holder.path.unlink(missing_ok=True)
            elif holder.path != target:
                holder.path.rename(self.work / holder.path.name)
        return Store(target, store.record)

    def _extras(self, spans: Spans) -> dict[str, bool]:
        extras: dict[str, bool] = {}
        for source in *spans.holders.values(), *filter(None, [self.descriptions]):
            extras |= {name: is_text or extras.get(name, False) for name, is_text in source.extras.items()}
        return extras

    def _write_files(self, store: Store) -> Store:
        """Write the ledger of pieces, and note on the way where their entries are."""
        unread, fewest = len(self.plan.inputs.faults), len(self.plan.scores.names)

        def spare() -> Iterator[pa.Table]:
            nonlocal unread, fewest
            for pieces, gaps, spare in cover(self.plan, self.holders):
                writer.write_table(pieces.select(PIECES.names))
                self._runs.append(Spans.of(pieces, dict(enumerate(self.holders))).runs)
                self._used += _count(pieces["holder"])
                self._spare += _count(spare["holder"])
                unread += len(pc.unique(gaps["path"]))
                fewest = as_array(pieces["scores"])[as_array(pieces["entries"]) > 0].min(initial=fewest)
                yield spare

        ledger = self.work / "pieces.arrow"
        with pa.ipc.new_stream(
            ledger, PIECES, options=pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        ) as writer:
            spool(self.work / "spare.arrow", spare(), _SPARE)
        store = store.with_table(FILES, PIECES, self._used.total(), CHUNK)
        for number, pieces in enumerate(in_rows_of(CHUNK, spooled(ledger))):
            store.write_chunk(FILES, number, pieces)
        return store.changed(unread=unread, fewest_scores=int(fewest))

    def _jobs(self, store: Store, spans: Spans, copies: Copies) -> Iterator[Callable[[], None]]:
        """One for each chunk of candidates and of entries. Those before the first change are linked, not written."""
        places = np.flatnonzero(copies.counted)
        old, unchanged = _unchanged(store, spans, copies)
        is_as_it_was = old and old.extras == store.extras and not self.descriptions
        for number in range(store.record.chunks(CANDIDATES)):
            span = store.span(CANDIDATES, number)
            start, stop = places[span[0]], places[span[-1]] + 1
            if old and stop <= unchanged and is_as_it_was and _same_chunk(store, old, CANDIDATES, number):
                _link(store, old, CANDIDATES, number)
            else:
                rows = spans.between(start, stop), copies.counted[start:stop]
                yield partial(_write_candidates, store, number, *rows, self.descriptions)
        for number in range(store.record.chunks(ENTRIES)):
            span = store.span(ENTRIES, number)
            if old and span.stop <= unchanged and _same_chunk(store, old, ENTRIES, number):
                _link(store, old, ENTRIES, number)
                continue
            some = slice(*np.searchsorted(copies.entries, [span.start, span.stop]))
            in_store = int(np.searchsorted(places, span.start)), np.searchsorted(places, copies.originals[some])
            counted = copies.counted[span.start : span.stop]
            yield partial(_write_entries, store, number, spans.between(span.start, span.stop), counted, *in_store)

    def _set_aside_spare_rows(self, store: Store, folder: RunFolder) -> list[Holder]:
        """Returns the holders that are then needless."""
        replaced = {n: each for n, each in enumerate(self.holders) if self._is_replaced(n, each, store, folder)}
        pieces = (each.filter(np.isin(each["holder"], list(replaced))) for each in spooled(self.work / "spare.arrow"))
        jobs = (
            partial(_write_spare, store, folder.blocks, each, Spans.of(each, replaced))
            for each in _in_blocks(in_rows_of(CHUNK, pieces))
        )
        list(self.map("reduce", _call, jobs))
        return [each for each in replaced.values() if not _is_damaged(each)]

    def _is_replaced(self, number: int, holder: Holder, store: Store, folder: RunFolder) -> bool:
        if not holder.path.is_relative_to(folder.path):
            return False
        if isinstance(holder, Block):
            return self._spare[number] < holder.pieces and holder.scores.shared_with(store.scores) == len(
                holder.scores.names
            )
        # A store of other scores has votes that cannot be carried over to rows that were scored again.
        if holder.record.migrated or holder.scores.key != store.scores.key:
            return self._used[number] == holder.record.tables[FILES]["rows"]
        return True


def _schema(record: Record, extras: dict[str, bool]) -> pa.Schema:
    columns = {"id": pa.string(), "path": pa.binary(), "votes": pa.int8(), "probability": pa.float32()}
    columns |= {"image_probability": pa.float32(), **dict.fromkeys(FACTS, pa.float64()), "from_table": pa.bool_()}
    columns |= {
        name: pa.string() if is_text else pa.float64()
        for name, is_text in (dict.fromkeys(TEXTS, True) | extras).items()
    }
    columns["scores"] = pa.list_(pa.float32(), len(record.scores.names))
    for model, tally in record.tallies.items():
        kinds = pa.int8(), pa.float32(), pa.list_(pa.float32(), len(tally["counts"]) - 1)
        columns |= {of_model(name, model): kind for name, kind in zip(PER_MODEL, kinds, strict=True)}
    return pa.schema(columns)


def _carried(store: Store) -> pa.Schema:
    """The columns that go with a row wherever it is held. The rest are its entry's, or follow from the outputs."""
    schema = _schema(store.record, store.extras)
    return pa.schema(each for each in schema if not each.name.startswith(("id", "path", "votes", "probability")))


def _copies(spans: Spans) -> Copies:
    """A store that had none needs no new search, which would read every id."""
    if [type(each) for each in spans.holders.values()] == [Store]:
        flags = pa.concat_tables(each.select(["counted", "kind"]) for each in spans.stream(["counted", "kind"]))
        if np.array_equal(counted := as_array(flags["counted"]), as_array(flags["kind"]) == Kind.CANDIDATE):
            return Copies(counted, np.empty(0, np.int64), np.empty(0, np.int64))
    return find_copies(partial(spans.stream, ["kind", "id"]), len(spans))


def _unchanged(store: Store, spans: Spans, copies: Copies) -> tuple[Store | None, int]:
    """The store whose entries the new one's begin with, and for how many all is as it was there."""
    old = spans.holders[spans.runs[0, 0]] if len(spans) else None
    if not isinstance(old, Store) or old.scores.key != store.scores.key or old.image_nets != store.image_nets:
        return None, 0
    holder, first, length, gone = spans.runs.T
    in_place = (holder == holder[0]) & (first == np.cumsum(length) - length)
    runs = np.logical_and.accumulate(in_place)
    was = old.read(ENTRIES, ["counted", "gone"], slice(length[runs].sum()))
    same = as_array(was["counted"]) == copies.counted[: len(was)]
    same &= as_array(was["gone"]) == np.repeat(gone[runs] == 1, length[runs])
    unchanged = int(np.argmin(np.append(same, False)))
    while len(ahead := copies.entries[(copies.entries < unchanged) & (copies.originals >= unchanged)]):
        unchanged = int(ahead[0])  # The row of its original may have moved.
    return old, unchanged


def _same_chunk(store: Store, old: Store, table: str, number: int) -> bool:
    sound = not any(each[::2] == (table, number) for each in old.damage)
    sizes = {each.record.tables[table]["chunk"] for each in (store, old)}
    return sound and len(sizes) == 1 and store.span(table, number) == old.span(table, number)


def _link(store: Store, old: Store, table: str, number: int) -> None:
    """A new model's votes are left for `vote` to write."""
    names = set(store.columns(table)) & set(old.columns(table)) - {"votes", "probability"}
    for name in *names, *["panels"] * (table == CANDIDATES and old.file(table, "panels", number).exists()):
        store.link_chunk(table, number, name, old.file(table, name, number))


def _write_candidates(
    store: Store, number: int, spans: Spans, counted: Flags, descriptions: Descriptions | None
) -> None:
    entries = spans.entries(["id", "path", "row"]).filter(counted)
    rows = with_columns(spans.rows(entries, _carried(store), store.image_nets), id=entries["id"], path=entries["path"])
    rows = descriptions.applied(rows) if descriptions else rows
    for model in store.record.tallies:
        outputs = as_array(rows[name := of_model("outputs", model)])
        rows = (
            rows.drop([name]) if np.isnan(outputs[:, 0]).all() else with_columns(rows, **voted_columns(outputs, model))
        )
    store.write_chunk(CANDIDATES, number, rows)
    store.write_panels(number, spans.panels(entries))


def _write_entries(store: Store, number: int, spans: Spans, counted: Flags, first_row: int, copied: Integers) -> None:
    """`copied` has the row of each entry that is a candidate and yet not counted."""
    entries, rows = (
        spans.entries(["path", "id", "kind", "reason"]),
        np.where(counted, first_row + np.cumsum(counted) - 1, -1),
    )
    rows[~counted & (as_array(entries["kind"]) == Kind.CANDIDATE)] = copied
    entries = with_columns(entries, row=rows, counted=counted)
    store.write_chunk(ENTRIES, number, entries.select(_ENTRIES.names))


def _count_entries(store: Store, number: int) -> Counter[tuple[int, str]]:
    """Those that are no candidate of their own, by kind and cause."""
    entries = uncounted_entries(store, number, ["kind", "reason"])
    counts: Counter[tuple[int, str]] = Counter()
    for each in (
        entries.group_by(["kind", "reason"], use_threads=False).aggregate([([], "count_all")]).to_pylist()
        if entries
        else ()
    ):
        counts[each["kind"], os.fsdecode(each["reason"]).partition(":")[0]] += each["count_all"]
    del counts[Kind.PASSED_OVER, ""]
    return counts


def uncounted_entries(store: Store, number: int, names: Sequence[str]) -> pa.Table:
    """Of one chunk: the copies, and what was rejected or passed over, as far as their files are still there."""
    flags = store.read_chunk(ENTRIES, ["counted", "gone"], number)
    rows = np.flatnonzero(~as_array(flags["counted"]) & ~as_array(flags["gone"]))
    return store.read(ENTRIES, names, store.span(ENTRIES, number).start + rows)


def _write_spare(store: Store, folder: Path, pieces: pa.Table, spans: Spans) -> None:
    rows = _ENTRIES.empty_table()
    if len(spans):
        entries = spans.entries(["path", "id", "kind", "reason", "row"])
        # What is no candidate has no row in a store. It gets another's, which nothing will read.
        held = entries.filter(usable := as_array(entries["kind"]) == Kind.CANDIDATE)
        places = np.maximum(np.cumsum(usable) - 1, 0)
        rows = entries.select(["path", "id", "kind", "reason"])
        if len(held):
            carried = with_columns(
                spans.rows(held, _carried(store), store.image_nets),
                panels=pa.array(spans.panels(held), pa.large_binary()),
            )
            rows = with_columns(rows, **dict(zip(carried.column_names, carried.take(places).columns, strict=True)))
    Block.write(folder, pieces.select(PIECES.names), rows, store.scores, store.image_nets)


def _in_blocks(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in pieces:
        edges = np.flatnonzero(np.diff(np.cumsum(as_array(table["entries"])) // CHUNK)) + 1
        yield from (table[start:stop] for start, stop in zip([0, *edges], [*edges, len(table)], strict=True))


def _is_damaged(holder: Holder) -> bool:
    return isinstance(holder, Store) and any(not is_derived(name) for _, name, _ in holder.damage)


def _count(holders: pa.ChunkedArray) -> Counter[int]:
    return Counter(dict(zip(*(each.tolist() for each in np.unique(holders, return_counts=True)), strict=True)))


def _call(job: Callable[[], Any]) -> Any:
    return job()
