"""Pieces of files, which are what stores and blocks keep account of, and their comparison in path order.

A piece is some consecutive entries of one version of a file. Only archives and tables come in several.
"""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array, with_columns
from psrvote.inputs.files import END, VERSION
from psrvote.store.block import Block
from psrvote.store.candidates import Page, Store

Holder = Store | Block

FORGOTTEN = -4
"""The size of a piece that has no entries, and says that its file's older pieces no longer count."""

PIECES = pa.schema(
    {
        "path": pa.binary(),
        **dict.fromkeys((*VERSION[1:], "start", "stop", "entries"), pa.int64()),
        "scores": pa.int64(),  # How many its rows hold.
        "scored_ns": pa.int64(),
        "provisional": pa.bool_(),  # Whether its ids are.
        "gone": pa.bool_(),  # Whether its file is.
    }
)

_COMPARED = pa.schema([*PIECES, ("first", pa.int64()), ("holder", pa.int64())])


def as_pieces(table: pa.Table, schema: pa.Schema = PIECES, **columns: Any) -> pa.Table:
    """Whatever is not given is 0."""
    table = with_columns(table, **columns)
    absent = {name: 0 for name in schema.names if name not in table.column_names}
    return with_columns(table, **absent).select(schema.names).cast(schema)


def pieces_of(files: pa.Table, numbers: Integers, positions: Integers, ended: Flags, **columns: Any) -> pa.Table:
    """From each entry's file and position there, and whether it is the last of what was asked of that file."""
    starts = np.flatnonzero((np.diff(numbers, prepend=-1) != 0) | (np.diff(positions, prepend=-1) != 1))
    lasts = np.append(starts[1:], len(numbers)) - 1
    files = files.take(numbers[starts])
    stops = np.where(ended[lasts] & (as_array(files["stop"]) == END), END, positions[lasts] + 1)
    return as_pieces(files, start=positions[starts], stop=stops, entries=lasts - starts + 1, **columns)


def as_pages(tables: Iterable[pa.Table]) -> Iterator[Page]:
    return ((table["path"][0].as_py(), table.slice) for table in tables if len(table))


@dataclass(frozen=True)
class Comparison:
    """All that several holders have of some consecutive paths, by path, version, start and holder."""

    table: pa.Table

    path: Integers
    """A number for each row, shared by those of one path."""

    def __getitem__(self, name: str) -> NDArray[Any]:
        return as_array(self.table[name])

    @cached_property
    def version(self) -> Integers:
        """The same for those of one version of one path."""
        keys = (self.path, *map(self.__getitem__, VERSION[1:]))
        return np.cumsum(np.logical_or.reduce([np.diff(key, prepend=key[:1]) != 0 for key in keys]))

    def in_path(self, chosen: Flags) -> Flags:
        """For each row, whether any of its path is chosen."""
        return np.bincount(self.path, chosen)[self.path] > 0

    def in_version(self, chosen: Flags) -> Flags:
        return np.bincount(self.version, chosen)[self.version] > 0

    def first_of_version(self, chosen: Flags) -> Flags:
        rows, first = np.flatnonzero(chosen), np.zeros(len(chosen), bool)
        first[rows[np.diff(self.version[rows], prepend=-1) != 0]] = True
        return first

    def count_paths(self, chosen: Flags) -> int:
        return int(np.count_nonzero(np.bincount(self.path, chosen)))


def compare(holders: Iterable[tuple[int, Iterator[Page]]]) -> Iterator[Comparison]:
    """Numbered holders' pages side by side. Only pages that overlap are in memory together."""

    def numbered(number: int, pages: Iterator[Page]) -> Iterator[Page]:
        return (
            (first, partial(lambda read: as_pieces(read(), _COMPARED, holder=number), read)) for first, read in pages
        )

    merged = heapq.merge(*(numbered(*each) for each in holders), key=itemgetter(0))
    held: list[pa.Table] = []
    for (_, read), (following, _) in pairwise(chain(merged, [(None, None)])):
        assert read
        held.append(read())
        cuts = [len(each) if following is None else pc.sum(pc.less(each["path"], following)).as_py() for each in held]
        if sum(cuts):
            yield _side_by_side(pa.concat_tables(each[:cut] for each, cut in zip(held, cuts, strict=True)))
            held = [each[cut:] for each, cut in zip(held, cuts, strict=True) if cut < len(each)]


def _side_by_side(table: pa.Table) -> Comparison:
    paths = table["path"].combine_chunks()
    order = as_array(pc.sort_indices(paths))
    paths, number = paths.take(order), np.empty(len(table), np.int64)
    number[order] = np.append(0, np.cumsum(as_array(pc.not_equal(paths[1:], paths[:-1]))))
    keys = (as_array(table[name])[order] for name in reversed((*VERSION[1:], "provisional", "start", "holder")))
    order = order[np.lexsort((*keys, number[order]))]
    return Comparison(table.take(order).combine_chunks(), number[order])


def spool(path: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    """Write tables that are too many to keep in memory."""
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with path.open("wb") as file, pa.ipc.new_stream(file, schema, options=options) as writer:
        for table in tables:
            writer.write_table(table.select(schema.names))


def spooled(path: Path) -> Iterator[pa.Table]:
    with path.open("rb") as file:
        yield from map(pa.table, pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(use_threads=False)))
