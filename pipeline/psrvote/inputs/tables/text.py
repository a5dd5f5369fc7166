"""Text tables: CSV with any common delimiter, and ARFF. Either may be gzipped."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from psrvote.errors import UsageError
from psrvote.inputs.tables.layout import SPACES, find_layout
from psrvote.inputs.tables.table import Rows, Table

MAX_LINE = 100_000
MAX_COLUMNS = 2_000
_LAYOUT_LINES = 200
_FIRST_BATCH_LINES = 256
_BATCH_CELLS = 400_000
_BATCH_CHARACTERS = 16 << 20  # A small gzipped file can hold any number of the longest lines.


def _as_read(text: str) -> bytes:
    """The file's own bytes, whatever the locale."""
    return text.encode(errors="surrogateescape")


def _some(lines: Iterator[str], most: int) -> Iterator[str]:
    """The next `most` lines, or fewer if they are long."""
    characters = 0
    for line in islice(lines, most):
        yield line
        characters += len(line)
        if characters > _BATCH_CHARACTERS:
            return


class TextTable(Table):
    def __init__(self, path: str) -> None:
        self.path = path
        with self._lines() as lines:
            first: list[str] = []
            filled = 0
            for line in _some(lines, 5 * MAX_COLUMNS):
                first.append(line)
                if line.strip(" \t\n,;") and not line.startswith(("@", "%", "#")):
                    filled += 1
                if filled == _LAYOUT_LINES:
                    break
            if any("\0" in line for line in first):
                raise UsageError(f"{path}: not UTF-8 text; save it as CSV UTF-8")
            self.layout = layout = find_layout(first)
        if not layout.width:
            raise UsageError(f"{path}: the table is empty")
        if layout.width > MAX_COLUMNS:
            raise UsageError(f"{path}: {layout.width:,} columns; the limit is {MAX_COLUMNS:,}")
        self.has_header = layout.names is not None
        self.columns = tuple(layout.names or (f"column_{place + 1}" for place in range(layout.width)))
        self._header_line = first[layout.skip - 1] if self.has_header else None

    def batches(self, entry_point: int = 0) -> Iterator[Rows]:
        layout = self.layout
        with self._lines() as lines:
            rest = islice(lines, layout.skip, None)
            done, size = layout.skip, _FIRST_BATCH_LINES
            while chunk := list(_some(rest, size)):
                batch, used = self._parse_regular(chunk, done) or self._parse_any(chunk, rest, done)
                if len(batch.lines):
                    yield batch
                done, size = done + used, _BATCH_CELLS // layout.width

    def records_as_written(self) -> list[str]:
        """Every line with its ending. A row that runs over several is whole in its first, and the others are empty."""
        with open(self.path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            lines = file.readlines()
        for first in (line - 1 for batch in self.batches() for line in batch.lines.tolist() if '"' in lines[line - 1]):
            following = map(lines.__getitem__, range(first, len(lines)))
            next(reader := csv.reader(following, delimiter=self.layout.delimiter, skipinitialspace=True))
            last = first + reader.line_num
            lines[first:last] = ["".join(lines[first:last]), *[""] * (last - first - 1)]
        return lines

    def _parse_regular(self, chunk: list[str], done: int) -> tuple[Rows, int] | None:
        """The lines as a batch, if each is blank or one whole row. Arrow is quick but counts no lines."""
        rewrite = self.layout.arff or self.layout.delimiter == SPACES
        chunk = [
            self._standard(line) if rewrite or line[0] in "#`" or line == self._header_line else line for line in chunk
        ]
        blank = ' \t\n"' + self.layout.delimiter
        kept = [place for place, line in enumerate(chunk) if line.lstrip(blank)]
        text = "".join([chunk[place] for place in kept])
        if not kept or ('"' in text and (' "' in text or any(chunk[place].count('"') % 2 for place in kept))):
            return None
        data = _as_read(text)
        names = [str(place) for place in range(self.layout.width)]
        try:
            parsed = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.layout.delimiter),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
            )
        except pa.ArrowInvalid:
            return None
        if len(parsed) != len(kept):
            return None
        return Rows(np.array(kept) + done + 1, parsed.combine_chunks().to_batches()[0].columns, {}), len(chunk)

    def _parse_any(self, chunk: list[str], rest: Iterator[str], done: int) -> tuple[Rows, int]:
        """The lines as a batch, and how many it took. Rows may be ragged, and quoted cells may run on into `rest`."""
        width = self.layout.width
        line = 0
        # Only a row's first line can be a comment; the others are inside its quoted cells.
        fed = (
            self._standard(text) if done + count == line else text for count, text in enumerate(chain(chunk, rest), 1)
        )
        reader = csv.reader(fed, delimiter=self.layout.delimiter, skipinitialspace=True, strict=True)
        lines: list[int] = []
        rows: list[list[str]] = []
        lengths = {}
        while reader.line_num < len(chunk):
            line = done + reader.line_num + 1
            try:
                row = next(reader)
            except csv.Error as error:
                raise UsageError(f"{self.where(line)}: a quotation mark is out of place ({error})") from None
            if not any(map(str.strip, row)):
                continue
            if len(row) < width or any(map(str.strip, row[width:])):
                lengths[len(rows)] = len(row)
            lines.append(line)
            rows.append(row[:width] + [""] * (width - len(row)))
        columns = [pa.array(map(_as_read, cells), pa.binary()) for cells in zip(*rows, strict=True)]
        return Rows(np.array(lines, np.int64), columns, lengths), reader.line_num

    def _standard(self, line: str) -> str:
        """The line as a CSV parser can take it. The header, which files that were joined repeat, comes back blank."""
        return "\n" if line == self._header_line else self.layout.standard(line)

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        """The file's lines, whatever ends them."""

        def checked(lines: Iterator[str]) -> Iterator[str]:
            for number, line in enumerate(lines, 1):
                if len(line) > MAX_LINE:
                    raise UsageError(f"{self.where(number)}: over {MAX_LINE:,} characters long")
                yield line

        opener = gzip.open if self.path.lower().endswith(".gz") else open
        try:
            with opener(self.path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
                yield checked(iter(partial(file.readline, MAX_LINE + 1), ""))
        except (csv.Error, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UsageError(f"{self.path}: {error}") from None
