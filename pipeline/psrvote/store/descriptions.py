"""What users' tables say of the files that they name, and how it is laid over what the files said.

A run keeps a copy of each table's rows. Naming the table again replaces them, so a cell that has been cleared gives
the file's own value back.
"""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_128

from psrvote.atomic import write_atomically
from psrvote.columns import as_array, as_unicode, in_rows_of, with_columns
from psrvote.errors import UsageError
from psrvote.inputs.lists import file_table
from psrvote.inputs.plotted import ENDINGS
from psrvote.store.database import Database
from psrvote.store.record import Description
from psrvote.store.variables import CORRECTABLE, from_file

ByCommand = list[list[Description]]

_ROW_GROUP = 65_536

_KEY_SCHEMA = pa.schema({"key": pa.string(), "command": pa.int32(), "source": pa.int32(), "line": pa.int64()})

# A key is a file's path, that of a folder or an archive above it, or an archive's with `//` and a member's stem.
_LINES_ABOUT_CANDIDATES = f"""
    WITH placed AS (
        SELECT *, regexp_replace(path, '/[^/]*$', '') AS folder FROM candidates
    ),
    above AS (
        SELECT folder, depth, array_to_string(parts[1:depth], '/') AS key
        FROM (SELECT DISTINCT folder, string_split(folder, '/') AS parts FROM placed),
             generate_series(1, len(parts)) AS depths(depth)
    ),
    archives AS (
        FROM above WHERE key IN (SELECT split_part(key, '//', 1) FROM keys WHERE contains(key, '//'))
    ),
    asked AS (
        SELECT row, path AS key, 1e9 AS depth FROM placed
        UNION ALL
        SELECT row, key, depth FROM placed JOIN (FROM above SEMI JOIN keys USING (key)) USING (folder)
        UNION ALL
        SELECT row, key || '//' || regexp_replace(path[len(folder) + 2:], '{ENDINGS}', ''), depth + 0.5
        FROM placed JOIN archives USING (folder)
    )
    SELECT row, source, line FROM asked JOIN keys USING (key) ORDER BY row, command, depth, source, line
"""


def describe(table: str, folder: Path) -> Description | None:
    """Keep what a table of files says, in `folder`. None if it has nothing but paths. Its faults are found here."""
    if (files := file_table(table)) is None or not files.says_more:
        return None
    groups = in_rows_of(_ROW_GROUP, files.descriptions())
    if (first := next(groups, None)) is None:
        return None
    extras = dict.fromkeys(files.extras, False)
    folder.mkdir(exist_ok=True)
    unnamed = folder / os.urandom(8).hex()
    with (
        write_atomically(unnamed) as partial,
        partial.open("wb") as file,
        pq.ParquetWriter(file, first.schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        for group in chain([first], groups):
            writer.write_table(group)
            extras |= {name: True for name in extras if np.isinf(group[f"{name}.number"]).any()}
    with unnamed.open("rb") as written:
        copy = f"{hashlib.file_digest(written, xxh3_128).hexdigest()}.parquet"
    unnamed.replace(folder / copy)
    return Description(table=table, copy=copy, extras=extras)


def superseded(earlier: ByCommand, tables: Iterable[str], later: ByCommand) -> ByCommand:
    """`later` after `earlier`, without what `earlier` had from these `tables`."""
    again = {*tables, *(description["table"] for description in chain(*later))}
    kept = [[description for description in command if description["table"] not in again] for command in earlier]
    return [command for command in (*kept, *later) if command]


def copy_descriptions(descriptions: ByCommand, source: Path, folder: Path) -> None:
    """Take over another run's."""
    for description in chain(*descriptions):
        folder.mkdir(exist_ok=True)
        with write_atomically(folder / description["copy"]) as partial:
            shutil.copyfile(source / description["copy"], partial)


def keep_only(descriptions: ByCommand, folder: Path) -> None:
    """Remove the copies that have been replaced."""
    for copy in set(folder.glob("*")) - {folder / description["copy"] for description in chain(*descriptions)}:
        copy.unlink()


def joined_extras(sources: Iterable[dict[str, bool]]) -> dict[str, bool]:
    """The columns that several files or tables have brought. One holds text if it does in any of them."""
    extras: dict[str, bool] = {}
    for source in sources:
        extras |= {name: is_text or extras.get(name, False) for name, is_text in source.items()}
    return extras


@dataclass(frozen=True)
class Descriptions:
    by_command: ByCommand
    folder: Path

    def lines_about(self, candidates: Iterable[pa.Table], db: Database) -> Iterator[pa.Table]:
        """For each `row` with a `path`, the `line` of each `source` that speaks of it. They come in order of rows.

        Of one candidate's lines the last prevails: that of the later command, and then the more particular.
        """
        if not self.by_command:
            return iter(())
        texts = (with_columns(page, path=as_unicode(page["path"])) for page in candidates)
        db.load("candidates", pa.schema({"row": pa.int64(), "path": pa.string()}), texts)
        db.load("keys", _KEY_SCHEMA, self._keys())
        return db.pages(_LINES_ABOUT_CANDIDATES)

    def laid_over(self, readings: pa.Table, lines: pa.Table | None, extras: dict[str, bool]) -> dict[str, pa.Array]:
        """The correctable and the extra columns of some readings, where they differ from the files' own.

        `lines` is from `lines_about`, and counts its rows from the first reading. An empty cell changes nothing.
        """
        columns = _file_extras(readings["file_extras"], extras)
        if not lines:
            return columns
        said, rows = self._cells(lines), as_array(lines["row"])
        for name in *CORRECTABLE, *extras:
            source = name if extras.get(name, True) else f"{name}.number"
            if source not in said.column_names:
                continue
            from_tables_with_it = np.flatnonzero(said[source].is_valid())
            last = np.full(len(readings), -1)
            np.maximum.at(last, rows[from_tables_with_it], from_tables_with_it)
            cells = said[source].take(pa.array(last, mask=last < 0))
            is_empty = pc.equal(cells, "") if cells.type == pa.string() else pc.is_nan(cells)
            own = columns[name] if name in extras else readings[from_file(name)]
            columns[name] = pc.if_else(is_empty.fill_null(True), own, cells)
        return columns

    def _keys(self) -> Iterator[pa.Table]:
        commands = [number for number, command in enumerate(self.by_command) for _ in command]
        for source, command in enumerate(commands):
            with self._opened(source) as copy:
                for group in range(copy.num_row_groups):
                    keys = copy.read_row_group(group, ["key"], use_threads=False)
                    lines = group * _ROW_GROUP + np.arange(len(keys))
                    yield with_columns(keys, key=as_unicode(keys["key"]), command=command, source=source, line=lines)

    def _cells(self, lines: pa.Table) -> pa.Table:
        """The cells of each line. They are null in a column that its table lacks."""
        source = as_array(lines["source"])
        group, within = np.divmod(as_array(lines["line"]), _ROW_GROUP)
        order = np.lexsort((group, source))
        edges = np.flatnonzero(np.diff(source[order]) | np.diff(group[order])) + 1
        parts = []
        for together in np.split(order, edges):
            with self._opened(source[together[0]]) as copy:
                parts.append(copy.read_row_group(group[together[0]], use_threads=False).take(within[together]))
        return pa.concat_tables(parts, promote_options="default").take(np.argsort(order))

    @contextmanager
    def _opened(self, source: int) -> Iterator[pq.ParquetFile]:
        description = list(chain(*self.by_command))[source]
        try:
            with (self.folder / description["copy"]).open("rb") as file:
                yield pq.ParquetFile(file, page_checksum_verification=True)
        except (OSError, pa.ArrowInvalid) as error:
            if getattr(error, "errno", None) not in (None, errno.ENOENT):
                raise
            raise UsageError(
                f"the run's copy of {description['table']} is missing or damaged; name that table again"
            ) from None


def _file_extras(texts: pa.ChunkedArray, extras: dict[str, bool]) -> dict[str, pa.Array]:
    said: Sequence[dict] = [json.loads(text) if text else {} for text in texts.to_pylist()] if extras else []
    columns = {}
    for name, is_text in extras.items():
        cells = [values.get(name) for values in said]
        if is_text:
            columns[name] = pa.array(
                [f"{cell:.15g}" if isinstance(cell, float) else cell for cell in cells], pa.string()
            )
        else:
            columns[name] = pa.array(cells, pa.float64())
    return columns
