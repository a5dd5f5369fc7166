"""candidates.zarr: every candidate that counts, in path order, and a ledger of the files that they came from."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psrvote.arrays import Integers
from psrvote.columns import as_array, with_columns
from psrvote.errors import Damaged, PsrvoteError
from psrvote.scores.facts import extra_heading
from psrvote.store import chunk_files
from psrvote.store.chunk_files import Rows
from psrvote.store.folder import FORMAT, FORMAT_VERSION
from psrvote.store.record import (
    CANDIDATES,
    ENTRIES,
    FILES,
    METADATA,
    RECORD_GROUP,
    SIFTED,
    Record,
    ScoreColumns,
    TableShape,
    chunk_name,
    write_json,
)
from psrvote.store.variables import PER_MODEL, labelling

LOST = -1
"""In place of the number of scores that a piece's rows hold, if damage has taken some of them."""

Page = tuple[bytes, Callable[[], pa.Table]]
"""The first path of some consecutive rows, and what reads them."""


@dataclass(frozen=True)
class Store:
    path: Path
    record: Record

    @classmethod
    def open(cls, path: Path) -> "Store":
        return cls(path, Record.read(path))

    @property
    def scores(self) -> ScoreColumns:
        return self.record.scores

    @property
    def image_nets(self) -> str:
        return self.record.image_nets

    @property
    def extras(self) -> dict[str, bool]:
        """The columns that came with its candidates, and whether each holds text."""
        columns = self.record.tables[CANDIDATES]["columns"]
        return {name: kind == "string" for name, (kind, _) in columns.items() if extra_heading(name)}

    def columns(self, table: str = CANDIDATES) -> list[str]:
        return list(self.record.tables[table]["columns"])

    def span(self, table: str, number: int) -> range:
        """The rows of a chunk."""
        shape = self.record.tables[table]
        return range(number * shape["chunk"], min((number + 1) * shape["chunk"], shape["rows"]))

    def read(self, table: str, names: Iterable[str], rows: Rows = slice(None)) -> pa.Table:
        """Some rows of some columns, in the order asked for. Only their chunks are read."""
        columns = self.record.tables[table]["columns"]
        parts, order = self._by_chunk(table, rows)
        read = {}
        for name in names:
            cells = [chunk_files.read_chunk(self.file(table, name, n), *columns[name], within) for n, within in parts]
            column = pa.chunked_array(cells, chunk_files.arrow_type(*columns[name]))
            read[name] = column if order is None else column.take(order)
        return pa.table(read)

    def read_chunk(self, table: str, names: Iterable[str], number: int) -> pa.Table:
        span = self.span(table, number)
        return self.read(table, names, slice(span.start, span.stop))

    def write_chunk(self, table: str, number: int, rows: pa.Table) -> None:
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            chunk_files.write_chunk(self.file(table, name, number), column, self.record.tables[table]["chunk"])

    def link_chunk(self, table: str, number: int, name: str, original: Path) -> None:
        """Have a chunk that is the same as another without writing it again."""
        (path := self.file(table, name, number)).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        try:
            os.link(original, path)
        except OSError:  # Some cluster file systems link only within a folder.
            shutil.copy2(original, path)

    def file(self, table: str, name: str, number: int) -> Path:
        if name == "panels":
            return self.path / name / name / f"c.{number}.0.0.0"
        return self.path / table / name / chunk_name(number, self.record.tables[table]["columns"][name][1])

    def panels(self, rows: Integers) -> list[bytes | None]:
        """Of each row, if they were kept."""
        size, found = self.record.tables[CANDIDATES]["chunk"], dict[int, bytes]()
        for number in np.unique(rows // size).tolist():
            kept = chunk_files.read_panels(
                self.file(CANDIDATES, "panels", number), rows[rows // size == number] % size, size
            )
            found |= {number * size + row: pixels for row, pixels in kept.items()}
        return list(map(found.get, rows.tolist()))

    def write_panels(self, number: int, panels: Sequence[bytes | None]) -> None:
        if kept := {row: pixels for row, pixels in enumerate(panels) if pixels}:
            chunk_files.write_panels(
                self.file(CANDIDATES, "panels", number), kept, self.record.tables[CANDIDATES]["chunk"]
            )

    def check_current(self) -> None:
        """A command that is run meanwhile may move every row."""
        if Record.read(self.path).made != self.record.made:
            raise PsrvoteError(f"{self.path} has been made anew since it was opened; open the run again")

    def with_table(self, name: str, schema: pa.Schema, rows: int, chunk: int) -> "Store":
        columns = {field.name: chunk_files.describe(field.type) for field in schema}
        shape = TableShape(rows=rows, chunk=max(1, min(chunk, rows)), columns=columns)
        return self.changed(tables=self.record.tables | {name: shape})

    def with_tally(self, **fields: Any) -> "Store":
        """With these changes to its latest model's."""
        model, tallies = self.record.model, self.record.tallies
        return self.changed(tallies=tallies | {model: {**tallies[model], **fields}})

    def changed(self, **fields: Any) -> "Store":
        return Store(self.path, replace(self.record, **fields))

    def save(self) -> "Store":
        """Write the record, and what zarr needs to open the arrays. The root comes last, and repeats the rest."""
        record, nodes = self.record, {}
        for table, shape in record.tables.items():
            nodes[table] = _group()
            for name, (kind, width) in shape["columns"].items():
                array = chunk_files.array_metadata(kind, width, shape["rows"], shape["chunk"])
                nodes[f"{table}/{name}".lstrip("/")] = array | labelling(table, name, width)
        names, shape = record.scores.names, record.tables[CANDIDATES]
        nodes["score"] = chunk_files.array_metadata("string", 0, len(names), len(names))
        nodes["score"] |= labelling(CANDIDATES, "score", 0) | {"dimension_names": ["score"]}
        nodes["panels"] = _group()
        nodes["panels/panels"] = chunk_files.panels_metadata(shape["rows"], shape["chunk"])
        nodes["panels/panels"] |= labelling(CANDIDATES, "panels", 0)
        nodes["panels/panels"]["dimension_names"] += ["panel", "panel_row", "phase"]
        nodes[RECORD_GROUP] = _group(**vars(record))
        del nodes[CANDIDATES]
        chunk_files.write_chunk(self.path / "score" / chunk_name(0, 0), pa.array(names, pa.string()), len(names))
        for name, node in nodes.items():
            (path := self.path / name / METADATA).parent.mkdir(parents=True, exist_ok=True)
            if name == RECORD_GROUP:
                write_json(path, node)
            elif not path.exists():
                path.write_text(json.dumps(node))
        root = _group(format=FORMAT, format_version=FORMAT_VERSION, model=record.model, scores=record.scores.key)
        root["attributes"] |= {
            "earlier_models": sorted(record.tallies.keys() - {record.model}),
            "complete": record.complete,
        }
        root["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": nodes}
        write_json(self.path / METADATA, root)
        return self

    @cached_property
    def damage(self) -> set[tuple[str, str, int]]:
        """The table, column and number of each chunk that is missing or fails its checksum.

        Only those written or touched since the record are read. Any other is checked whenever it is used.
        """
        saved = max((path.stat().st_mtime_ns for path in self.path.glob(f"{RECORD_GROUP}/{METADATA}")), default=0)
        found = set()
        for table, name, number, path in self.record.chunk_files(self.path):
            try:
                if table != SIFTED and (not path.exists() or path.stat().st_mtime_ns >= saved):
                    chunk_files.checked_content(path)
            except Damaged:
                found.add((table, name, number))
        return found

    @property
    def has_ledger(self) -> bool:
        return all(table == CANDIDATES for table, _, _ in self.damage)

    def pages(self) -> Iterator[Page]:
        """The pieces of files that it holds, in path order, each with the number of its first entry."""
        if not self.has_ledger:
            return
        lost, first = self._lost_entries(), 0
        for number in range(self.record.chunks(FILES)):
            pieces = self.read_chunk(FILES, self.columns(FILES), number)
            edges = first + np.append(0, np.cumsum(as_array(pieces["entries"])))
            scores = np.where(np.diff(np.searchsorted(lost, edges)) > 0, LOST, as_array(pieces["scores"]))
            first, page = edges[-1], with_columns(pieces, first=edges[:-1], scores=scores)
            yield page["path"][0].as_py(), page.slice

    def _lost_entries(self) -> Integers:
        """Votes can be had again from the scores, so their loss costs no row."""
        if not (chunks := [number for _, name, number in self.damage if not is_derived(name)]):
            return np.empty(0, np.int64)
        rows = as_array(self.read(ENTRIES, ["row"])["row"])
        return np.flatnonzero(np.isin(rows // self.record.tables[CANDIDATES]["chunk"], chunks))

    def _by_chunk(self, table: str, rows: Rows) -> tuple[list[tuple[int, Rows]], Integers | None]:
        """Which rows of which chunks to read, and how to bring them into order if they are not."""
        shape = self.record.tables[table]
        size = shape["chunk"]
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(shape["rows"])
            numbers = range(start // size, -(-stop // size) if start < stop else 0)
            return [(n, slice(max(start - n * size, 0), min(stop - n * size, size))) for n in numbers], None
        order = np.argsort(rows, kind="stable")
        groups = np.split(rows[order], np.flatnonzero(np.diff(rows[order] // size)) + 1) if len(rows) else []
        in_order = (np.diff(order) > 0).all()
        return [(int(each[0] // size), each % size) for each in groups], None if in_order else np.argsort(order)


def is_derived(column: str) -> bool:
    return column.startswith((*PER_MODEL, "image_probability"))


def _group(**attributes: Any) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}
