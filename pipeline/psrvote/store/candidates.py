"""candidates.zarr: a row for every candidate that a run has ever stored, and the ledger of their files."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers
from psrvote.atomic import sync_files
from psrvote.columns import as_array, in_rows_of, with_columns
from psrvote.cores import in_threads
from psrvote.errors import Damaged, PsrvoteError
from psrvote.scores.facts import extra_heading
from psrvote.store import chunk_files
from psrvote.store.chunk_files import Selection
from psrvote.store.folder import FORMAT, FORMAT_VERSION, RunFolder
from psrvote.store.record import (
    CANDIDATES,
    ENTRIES,
    FILES,
    METADATA,
    RECORD_GROUP,
    Record,
    ScoreColumns,
    TableShape,
    chunk_name,
    write_json,
)
from psrvote.store.variables import ENTRY_SCHEMA, LOST, labelling, opinion_schema, reading_schema

CHUNK = 65_536

_ALL = slice(None)


@dataclass(frozen=True)
class Store:
    path: Path
    record: Record

    staging: Path | None = None
    """Where a command writes its chunks until it commits them. They hide those at `path`."""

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
    def file_extras(self) -> dict[str, bool]:
        return self.record.file_extras

    @property
    def extras(self) -> dict[str, bool]:
        """The columns that came with its candidates, from files and from tables, and whether each holds text."""
        columns = self.record.tables[CANDIDATES]["columns"]
        return {name: kind == "string" for name, (kind, _) in columns.items() if extra_heading(name)}

    def length(self, table: str) -> int:
        return self.record.tables[table]["rows"]

    def chunk_size(self, table: str) -> int:
        return self.record.tables[table]["chunk"]

    def columns(self, table: str) -> list[str]:
        return list(self.record.tables[table]["columns"])

    def numbers(self, table: str = CANDIDATES) -> range:
        """The numbers of a table's chunks."""
        return range(self.record.chunks(table))

    def span(self, table: str, number: int) -> slice:
        """The rows of a chunk. One past the table's end has none."""
        size, length = self.chunk_size(table), self.length(table)
        return slice(min(number * size, length), min((number + 1) * size, length))

    # Reading

    def read(self, table: str, names: Iterable[str], rows: Selection = _ALL) -> pa.Table:
        """Some rows of some columns, in the order asked for. Only their chunks are read."""
        parts, order = self._by_chunk(table, rows)
        columns = {}
        for name in names:
            kind, width = self.record.tables[table]["columns"][name]
            cells = [chunk_files.read_chunk(self.file(table, name, n), kind, width, within) for n, within in parts]
            column = pa.chunked_array(cells, chunk_files.arrow_type(kind, width))
            columns[name] = column if order is None else column.take(order)
        return pa.table(columns)

    def array(self, table: str, name: str, rows: Selection = _ALL) -> NDArray[Any]:
        return as_array(self.read(table, [name], rows)[0])

    def pages(self, table: str, names: Iterable[str] | None = None) -> Iterator[pa.Table]:
        """A whole table, a chunk at a time."""
        names = list(names or self.columns(table))
        return in_threads(
            partial(self.read, table, names), (self.span(table, number) for number in self.numbers(table))
        )

    def panels(self, rows: Integers) -> list[bytes | None]:
        """The panels of each row, or None where they were not kept."""
        size = self.chunk_size(CANDIDATES)
        found: dict[int, bytes] = {}
        for number in np.unique(rows // size).tolist():
            kept = chunk_files.read_panels(self._shard(number), rows[rows // size == number] % size, size)
            found |= {number * size + row: pixels for row, pixels in kept.items()}
        return list(map(found.get, rows.tolist()))

    def has_panels(self, number: int) -> Flags:
        """For each row of a chunk, without reading them."""
        span = self.span(CANDIDATES, number)
        return chunk_files.kept_panels(self._shard(number), self.chunk_size(CANDIDATES))[: span.stop - span.start]

    def file(self, table: str, name: str, number: int) -> Path:
        return self._newest(self._name(table, name, number))

    def has_chunk(self, name: str, number: int) -> bool:
        """Whether a column of the candidates has this chunk yet."""
        return name in self.record.tables[CANDIDATES]["columns"] and self.file(CANDIDATES, name, number).exists()

    def check_rows_in_place(self) -> None:
        """Rows move only when a model needs other scores, or damage has to be mended."""
        if Record.read(self.path).identity != self.record.identity:
            raise PsrvoteError(f"{self.path} has been made anew since it was opened; open the run again")

    def check_unrevised(self) -> None:
        """Another command may change which rows count, and their votes."""
        if RunFolder(self.path.parent).next_candidates.exists():
            raise PsrvoteError(f"a command is changing {self.path}; wait for it or, if it was killed, repeat it")
        if Record.read(self.path).revision != self.record.revision:
            raise PsrvoteError(f"another command has changed {self.path} since it was opened; open the run again")

    # As a holder of pieces, for itself or for another store

    def pieces(self) -> Iterator[pa.Table]:
        """Its pieces of files, in path order. One that damage has taken rows from is marked as `LOST`."""
        if not self.has_ledger:
            return
        lost = self._lost_entries()
        for pieces in self.pages(FILES):
            first = as_array(pieces["first"])
            is_hit = np.searchsorted(lost, first + as_array(pieces["entries"])) > np.searchsorted(lost, first)
            yield with_columns(pieces, score_count=np.where(is_hit, LOST, pieces["score_count"]))

    def entries(self, numbers: Integers) -> pa.Table:
        return self.read(ENTRIES, ENTRY_SCHEMA.names, numbers)

    def readings(self, numbers: Integers) -> pa.Table:
        """What it holds of some entries that are candidates: their values, the nets' outputs and their `panels`."""
        entries = self.read(ENTRIES, ["path", "row"], numbers)
        rows = as_array(entries["row"])
        damaged = {name for _, name, _ in self.damage}
        names = self._reading_columns + [name for name in opinion_schema(self.record).names if name not in damaged]
        panels = pa.array(self.panels(rows), pa.large_binary())
        return with_columns(self.read(CANDIDATES, names, rows), path=entries["path"], panels=panels)

    # Damage

    @cached_property
    def damage(self) -> set[tuple[str, str, int]]:
        """The table, column and number of each chunk that is missing or fails its checksum.

        Only those written or touched since the record are read. Any other is checked whenever it is used.
        """
        found = set()
        for table, name, number, path in self.record.chunk_files(self.path):
            try:
                if table in (CANDIDATES, ENTRIES, FILES) and os.stat(path).st_mtime_ns >= self._saved_ns:
                    chunk_files.read_checked(Path(path))
            except (FileNotFoundError, Damaged):
                found.add((table, name, number))
        return found

    @property
    def has_ledger(self) -> bool:
        return all(table == CANDIDATES for table, _, _ in self.damage)

    @property
    def is_sound(self) -> bool:
        """Whether anything that is damaged can be worked out again without the candidates' files."""
        return self.has_ledger and not self._lost_chunks()

    def discard_damage(self) -> None:
        """Remove the chunks and the panels that fail their checksums, so that they are made again."""
        for table, name, number in self.damage:
            self.file(table, name, number).unlink(missing_ok=True)
        for number in self.numbers():
            shard = self._shard(number)
            if shard.exists() and shard.stat().st_mtime_ns >= self._saved_ns:
                listed = np.flatnonzero(self.has_panels(number))
                sound = chunk_files.read_panels(shard, listed, self.chunk_size(CANDIDATES))
                if len(sound) < len(listed):
                    chunk_files.write_panels(shard, sound, self.chunk_size(CANDIDATES))

    def _lost_chunks(self) -> list[int]:
        return [number for _, name, number in self.damage if name in self._reading_columns]

    def _lost_entries(self) -> Integers:
        if not (lost := self._lost_chunks()):
            return np.empty(0, np.int64)
        return np.flatnonzero(np.isin(self.array(ENTRIES, "row") // self.chunk_size(CANDIDATES), lost))

    @cached_property
    def _reading_columns(self) -> list[str]:
        return reading_schema(len(self.scores.names)).names

    @cached_property
    def _saved_ns(self) -> int:
        record = self.path / RECORD_GROUP / METADATA
        return record.stat().st_mtime_ns if record.exists() else 0

    # Writing

    def write_chunk(self, table: str, number: int, rows: pa.Table) -> None:
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            path = self._name(table, name, number)
            # A staged chunk is synced when it is committed, unless it is to replace one whose rows may be nowhere else.
            sync = not self.staging or (self.path / path).exists()
            chunk_files.write_chunk(self._target(path), column, self.chunk_size(table), sync)

    def write_table(self, table: str, schema: pa.Schema, pages: Iterable[pa.Table]) -> "Store":
        """The store with a table written anew. Either it is staged, or the saved record does not list that table."""
        store = self.with_table(table, schema, 0)
        size = store.chunk_size(table)

        def write(numbered: tuple[int, pa.Table]) -> int:
            number, rows = numbered
            paths = [store._target(store._name(table, name, number)) for name in schema.names]
            for name, path in zip(schema.names, paths, strict=True):
                chunk_files.write_chunk(path, rows[name], size, sync=False)
            if not store.staging:
                sync_files(paths)
            return len(rows)

        length = sum(in_threads(write, enumerate(in_rows_of(size, pages))))
        return store.with_table(table, schema, length)

    def write_panels(self, number: int, panels: Iterable[bytes | None]) -> None:
        """Write those of a chunk's rows. None is for a row whose panels are not kept."""
        if kept := {row: pixels for row, pixels in enumerate(panels) if pixels}:
            chunk_files.write_panels(self._target(_shard_name(number)), kept, self.chunk_size(CANDIDATES))

    def link_chunk(self, number: int, name: str, original: str) -> None:
        """Give a column of the candidates the same chunk as another, without writing it again."""
        path = self._target(self._name(CANDIDATES, name, number))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        try:
            os.link(self.file(CANDIDATES, original, number), path)
        except OSError:  # Some cluster file systems link only within a folder.
            shutil.copy2(self.file(CANDIDATES, original, number), path)

    def with_table(self, table: str, schema: pa.Schema, rows: int) -> "Store":
        chunk = self.chunk_size(table) if table in self.record.tables else CHUNK
        columns = {field.name: chunk_files.describe(field.type) for field in schema}
        return self.changed(tables=self.record.tables | {table: TableShape(rows=rows, chunk=chunk, columns=columns)})

    def with_tally(self, model: str, **fields: Any) -> "Store":
        tallies = self.record.tallies
        return self.changed(tallies=tallies | {model: {**tallies[model], **fields}})

    def changed(self, **fields: Any) -> "Store":
        """The store with these changes to its record. They count once it is saved."""
        return replace(self, record=replace(self.record, **fields))

    def save(self) -> "Store":
        """Write the record, and what zarr needs to open the arrays. The root comes last, and repeats the rest."""
        record, nodes = self.record, self.nodes()
        names = pa.array(record.scores.names, pa.string())
        chunk_files.write_chunk(self._target(f"score/{chunk_name(0, 0)}"), names, len(names))
        for name, node in nodes.items():
            path = self._target(f"{name}/{METADATA}")
            path.parent.mkdir(parents=True, exist_ok=True)
            if name == RECORD_GROUP:
                write_json(path, node)
            elif not path.exists() or path.read_text() != json.dumps(node):
                path.write_text(json.dumps(node))
        root = _group(
            {
                "format": FORMAT,
                "format_version": FORMAT_VERSION,
                "model": record.model,
                "scores": record.scores.key,
                "earlier_models": sorted(record.tallies.keys() - {record.model}),
                "complete": record.complete,
                "coordinates": "id",  # For xarray's `sel`.
            }
        )
        root["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": nodes}
        write_json(self._target(METADATA), root)
        return self

    def nodes(self) -> dict[str, dict[str, Any]]:
        """By path, the metadata of each group and array below the root."""
        nodes = {table: _group({}) for table in (*self.record.tables, "panels") if table != CANDIDATES}
        for table, shape in self.record.tables.items():
            for name, (kind, width) in shape["columns"].items():
                array = chunk_files.array_metadata(kind, width, shape["rows"], shape["chunk"])
                nodes[f"{table}/{name}".lstrip("/")] = array | labelling(table, name, width)
        count = len(self.scores.names)
        nodes["score"] = chunk_files.array_metadata("string", 0, count, count)
        nodes["score"] |= labelling(CANDIDATES, "score", 0) | {"dimension_names": ["score"]}
        nodes["panels/panels"] = chunk_files.panels_metadata(self.length(CANDIDATES), self.chunk_size(CANDIDATES))
        nodes["panels/panels"] |= labelling(CANDIDATES, "panels", 0)
        nodes["panels/panels"]["dimension_names"] += ["panel", "panel_row", "phase"]
        return nodes | {RECORD_GROUP: _group(vars(self.record))}

    def _name(self, table: str, name: str, number: int) -> str:
        _, width = self.record.tables[table]["columns"][name]
        return f"{table}/{name}/{chunk_name(number, width)}".lstrip("/")

    def _shard(self, number: int) -> Path:
        return self._newest(_shard_name(number))

    def _newest(self, name: str) -> Path:
        if self.staging and (staged := self.staging / name).exists():
            return staged
        return self.path / name

    def _target(self, name: str) -> Path:
        return (self.staging or self.path) / name

    def _by_chunk(self, table: str, rows: Selection) -> tuple[list[tuple[int, Selection]], Integers | None]:
        """Which rows of which chunks to read, and how to bring them into the order asked for if they are not in it."""
        size = self.chunk_size(table)
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.length(table))
            numbers = range(start // size, (stop - 1) // size + 1) if start < stop else ()
            return [(n, slice(max(start - n * size, 0), min(stop - n * size, size))) for n in numbers], None
        if not len(rows):
            return [], None
        steps = np.diff(rows)
        if (steps == 1).all():
            return self._by_chunk(table, slice(int(rows[0]), int(rows[-1]) + 1))
        order = None if (steps >= 0).all() else np.argsort(rows, kind="stable")
        ascending = rows if order is None else rows[order]
        groups = np.split(ascending, np.flatnonzero(np.diff(ascending // size)) + 1)
        return [(int(group[0] // size), group % size) for group in groups], None if order is None else np.argsort(order)


def _shard_name(number: int) -> str:
    return f"panels/panels/c.{number}.0.0.0"


def _group(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}
