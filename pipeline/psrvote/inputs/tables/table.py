"""A table of any format, read a batch at a time, and Parquet as the simplest case."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from psrvote.arrays import Integers, Reals
from psrvote.errors import UsageError
from psrvote.inputs.tables.cells import is_number, plain_name
from psrvote.inputs.tables.writer import unguard

HEAD_ROWS = 200
SPREADSHEET_ROWS = 1 << 20
"""A longer table has been through no spreadsheet, and so has no nameless row of totals."""

_PARQUET_BATCH_ROWS = 16_384

_NUMBER = r"^(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"


@dataclass(frozen=True)
class Rows:
    """Consecutive rows."""

    lines: Integers
    """Where each row starts in the file, counting from 1."""

    columns: Sequence[pa.Array]

    lengths: dict[int, int]
    """The number of cells in each row that has too few or too many. Such a row was padded or cut."""

    def texts(self, column: int) -> list[str]:
        cells = self.columns[column]
        if not (pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type)):
            cells = cells.cast(pa.string()).cast(pa.binary())
        return [unguard(os.fsdecode(cell).strip()) if cell else "" for cell in cells.to_pylist()]

    def without(self, rows: Collection[int]) -> "Rows":
        if not rows:
            return self
        kept = [row for row in range(len(self.lines)) if row not in rows]
        lengths = {place: self.lengths[row] for place, row in enumerate(kept) if row in self.lengths}
        return Rows(self.lines[kept], [cells.take(pa.array(kept, pa.int64())) for cells in self.columns], lengths)

    def paths(self, column: int) -> list[str]:
        """A column of paths, without the % that PulsarFeatureLab writes before each."""
        return [text.removeprefix("%") for text in self.texts(column)]


class Table(ABC):
    """A table's columns, and its rows as a stream that can be read any number of times."""

    path: str
    has_header: bool

    columns: tuple[str, ...]
    """Without a header they are called column_1, column_2 and so on."""

    row_word = "line"

    @abstractmethod
    def batches(self, entry_point: int = 0) -> Iterator[Rows]: ...

    def entry_points(self) -> list[int]:
        """The rows, counted from 0, at which `batches` can begin without reading those before."""
        return [0]

    @cached_property
    def head(self) -> list[list[str]]:
        """The first cells of each column, which show what it holds."""
        head: list[list[str]] = [[] for _ in self.columns]
        for batch in self.batches():
            if 2 * len(batch.lengths) > len(batch.lines):  # The header does not fit the rows.
                self._refuse_long_rows(batch)
            first = Rows(batch.lines, [cells[:HEAD_ROWS] for cells in batch.columns], {})
            for column, cells in enumerate(head):
                cells += first.texts(column)
            if len(head[0]) >= HEAD_ROWS // 2:
                break
        return head

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that there is, whatever its case and spacing."""
        for name in map(plain_name, names):
            if len(columns := self._columns_called.get(name, [])) > 1:
                raise UsageError(f"{self.path}: {len(columns)} columns are called {name!r}")
            if columns:
                return columns[0]
        return None

    @cached_property
    def _columns_called(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.columns):
            columns.setdefault(plain_name(name), []).append(column)
        return columns

    def where(self, line: int) -> str:
        return f"{self.path}, {self.row_word} {line}"

    def describe_length(self, length: int) -> str:
        cells = "cell" if length == 1 else "cells"
        return f"{length} {cells} in a table of {len(self.columns)} columns"

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and cells. Cells left off the end of a row are empty; one too many is an error."""
        for batch in self.batches():
            self._refuse_long_rows(batch)
            cells = zip(*map(batch.texts, range(len(self.columns))), strict=True)
            yield from zip(batch.lines.tolist(), map(list, cells), strict=True)

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """`records`, with cells named by their columns in lower case."""
        names = [plain_name(name) for name in self.columns]
        return ((line, dict(zip(names, cells, strict=True))) for line, cells in self.records())

    def numbers(self, batch: Rows, column: int) -> Reals:
        """A column's values, with NaN for each cell that is not a number."""
        cells = batch.columns[column]
        if pa.types.is_binary(cells.type):
            cells = cells.view(pa.string())
        if self._decimal_comma and pa.types.is_string(cells.type):
            # Beside decimal commas a point groups thousands, so such a cell is spoilt rather than misread.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
        try:
            values = cells.cast(pa.float64(), safe=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            texts = Rows(batch.lines, [cells], {}).texts(0)
            cells = pa.array([text.replace("−", "-").encode(errors="replace") for text in texts], pa.string())
            values = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None).cast(pa.float64())
        return values.to_numpy(zero_copy_only=False)

    def _refuse_long_rows(self, batch: Rows) -> None:
        for row, length in batch.lengths.items():
            if length > len(self.columns):
                raise UsageError(f"{self.where(batch.lines[row])}: {self.describe_length(length)}")

    @cached_property
    def _decimal_comma(self) -> bool:
        """Whether numbers are written 0,5. One such as 1,234 could be either, and is no evidence."""
        if not any("," in "".join(cells) for cells in self.head):
            return False
        marks: Counter[str] = Counter()
        for cell in (cell for cells in self.head for cell in cells if is_number(cell)):
            for mark in ".,":
                whole, found, fraction = cell.lstrip("+-").partition(mark)
                may_group_thousands = len(fraction) == 3 and len(whole) <= 3 and whole.lstrip("0")
                if not may_group_thousands:
                    marks[found] += 1
        return marks[","] > marks["."]


class ParquetTable(Table):
    has_header = True
    row_word = "row"

    def __init__(self, path: str) -> None:
        self.path = path
        with self._file() as file:
            self.columns = tuple(field.name for field in file.schema_arrow if not pa.types.is_nested(field.type))
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        self._starts = np.cumsum([0, *sizes]).tolist()
        if not self.columns:
            raise UsageError(f"{path}: the table is empty")

    def entry_points(self) -> list[int]:
        return self._starts[:-1] if self._starts[-1] > SPREADSHEET_ROWS else [0]

    def batches(self, entry_point: int = 0) -> Iterator[Rows]:
        done, groups = entry_point, range(self._starts.index(entry_point), len(self._starts) - 1)
        with self._file() as file:
            for batch in file.iter_batches(_PARQUET_BATCH_ROWS, groups, use_threads=False):
                columns = [cells for cells in batch.columns if not pa.types.is_nested(cells.type)]
                yield Rows(np.arange(len(batch)) + done + 1, columns, {})
                done += len(batch)

    @contextmanager
    def _file(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 20) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # Arrow raises OSError for damaged content too, without one.
                raise
            raise UsageError(f"{self.path}: not a sound Parquet file ({str(error).splitlines()[0]})") from None
