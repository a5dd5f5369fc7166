"""Reading entries and their rows from wherever they are held, in a given order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from psrvote.arrays import Integers
from psrvote.columns import as_array, as_column, with_columns
from psrvote.errors import Damaged
from psrvote.store.candidates import is_derived
from psrvote.store.chunk_files import Rows
from psrvote.store.pieces import Holder
from psrvote.store.record import CANDIDATES, ENTRIES

_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Spans:
    """A sequence of entries, as runs of consecutive ones in their holders."""

    holders: Mapping[int, Holder]

    runs: Integers
    """A row for each: its holder, its first entry there, its length, and whether its files are gone."""

    @classmethod
    def of(cls, pieces: pa.Table, holders: Mapping[int, Holder]) -> "Spans":
        runs = np.column_stack([as_array(pieces[name]) for name in ("holder", "first", "entries", "gone")])
        return cls.joined([runs], holders)

    @classmethod
    def joined(cls, parts: Sequence[Integers], holders: Mapping[int, Holder]) -> "Spans":
        runs = np.vstack([np.empty((0, 4), np.int64), *parts])
        holder, first, length, gone = (runs := runs[runs[:, 2] > 0]).T
        follows = (holder[1:] == holder[:-1]) & (first[1:] == (first + length)[:-1]) & (gone[1:] == gone[:-1])
        starts = np.flatnonzero(np.append(True, ~follows)[: len(runs)])
        runs = runs[starts]
        runs[:, 2] = np.add.reduceat(length, starts) if len(starts) else 0
        return cls({number: holders[number] for number in _numbers(holder)}, runs)

    @cached_property
    def _edges(self) -> Integers:
        return np.append(0, np.cumsum(self.runs[:, 2]))

    def __len__(self) -> int:
        return int(self._edges[-1])

    def between(self, start: int, stop: int) -> "Spans":
        low, high = np.searchsorted(self._edges, start, "right") - 1, np.searchsorted(self._edges, stop)
        edges, runs = self._edges[low : high + 1], self.runs[low:high].copy()
        runs[:, 1] += np.maximum(start - edges[:-1], 0)
        runs[:, 2] = np.diff(edges.clip(start, stop))
        return Spans.joined([runs], self.holders)

    def stream(self, names: Sequence[str]) -> Iterator[pa.Table]:
        return (self.between(start, start + _AT_ONCE).entries(names) for start in range(0, len(self), _AT_ONCE))

    def entries(self, names: Sequence[str]) -> pa.Table:
        """Some columns of every entry, and its `holder` and `gone`."""
        holder, shift, gone = (
            np.repeat(each, self.runs[:, 2])
            for each in (self.runs[:, 0], self.runs[:, 1] - self._edges[:-1], self.runs[:, 3])
        )
        numbers = np.arange(len(self)) + shift
        parts = (self.holders[n].read(ENTRIES, names, _compact(numbers[holder == n])) for n in _numbers(holder))
        return with_columns(_in_order(parts, holder), holder=holder, gone=gone == 1)

    def rows(self, entries: pa.Table, schema: pa.Schema, image_nets: str) -> pa.Table:
        """What is held of the candidates of some entries, which have `holder` and `row`. What is not, is absent."""
        holder, rows = as_array(entries["holder"]), as_array(entries["row"])
        parts = (_rows_of(self.holders[n], _compact(rows[holder == n]), schema, image_nets) for n in _numbers(holder))
        return _in_order(parts, holder)

    def panels(self, entries: pa.Table) -> list[bytes | None]:
        holder, rows = as_array(entries["holder"]), as_array(entries["row"])
        panels = np.empty(len(entries), object)
        for number in _numbers(holder):
            panels[holder == number] = self.holders[number].panels(rows[holder == number])
        return panels.tolist()


def _rows_of(holder: Holder, rows: Rows, schema: pa.Schema, image_nets: str) -> pa.Table:
    held = [name for name in holder.columns() if name in schema.names]
    table = holder.read(CANDIDATES, [name for name in held if not is_derived(name)], rows)
    for name in filter(is_derived, held):
        with suppress(Damaged):  # It can be worked out again.
            if name != "image_probability" or holder.image_nets == image_nets:
                table = table.append_column(name, holder.read(CANDIDATES, [name], rows)[0])
    columns = []
    for field in schema:
        width = getattr(field.type, "list_size", 0)
        if field.name in table.column_names and table[field.name].type == field.type:
            columns.append(table[field.name])
            continue
        if field.type == pa.string():  # Another list had text in a column that was of numbers here.
            numbers = as_array(table[field.name]) if field.name in table.column_names else np.full(len(table), np.nan)
            columns.append(pa.array(numbers, from_pandas=True).cast(pa.string()))
            continue
        kind = np.float64 if field.type == pa.float64() else np.float32
        values = np.full((len(table), width) if width else len(table), np.nan, kind)
        if field.name in table.column_names:  # Scores from before their set grew, or after.
            values[:, : table[field.name].type.list_size] = as_array(table[field.name])[:, :width]
        columns.append(as_column(values))
    return pa.table(columns, schema=schema)


def _numbers(holder: Integers) -> list[int]:
    return np.flatnonzero(np.bincount(holder)).tolist()


def _compact(numbers: Integers) -> Rows:
    """Consecutive rows are read without being copied."""
    return slice(int(numbers[0]), int(numbers[-1]) + 1) if (np.diff(numbers) == 1).all() else numbers


def _in_order(parts: Iterable[pa.Table], holder: Integers) -> pa.Table:
    """From a table for each holder, by number, to one that takes from them in turn as `holder` says."""
    tables = dict(zip(_numbers(holder), parts, strict=True))
    turns = holder[np.flatnonzero(np.diff(holder, prepend=-1))].tolist()
    if len(turns) == len(tables):
        return pa.concat_tables(map(tables.get, turns))
    return pa.concat_tables(tables.values()).take(np.argsort(np.argsort(holder, kind="stable")))
