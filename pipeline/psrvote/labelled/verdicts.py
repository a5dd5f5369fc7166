"""The label, the note and the source of each row of a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from psrvote.arrays import Flags, Integers
from psrvote.errors import UsageError
from psrvote.labelled.examples import some
from psrvote.tables.cells import LABEL_COLUMNS, is_label, plain_name, read_label
from psrvote.tables.columns import label_column, source_column
from psrvote.tables.table import Batch, Table

FORMAT_VERSION = 1
"""Of the labels.csv that the review page keeps."""

# A label that the candidate's own plots contradict would mislead training and evaluation alike.
_DOUBTFUL = {("faint", True): 'pulsars noted "faint"', ("harmonic", False): 'non-pulsars noted "harmonic"'}


@dataclass(frozen=True)
class Verdicts:
    """The rows of a batch that have a label."""

    rows: Integers
    labels: Flags
    sources: list[str]


class VerdictReader:
    """Reads a table's batches in turn, and keeps account of the rows that it passes over."""

    def __init__(self, table: Table) -> None:
        if (label := label_column(table)) is None:
            raise UsageError(f"{table.path}: no column of labels; head one 'label', or put 1 and 0 in the last column")
        self.label_column = label
        self._table = table
        self._note, self._version = table.find("note", "notes"), table.find("format_version")
        self._source = source_column(table)
        self._passed_over: dict[str, list[int]] = defaultdict(list)
        self._first_line_of: dict[str, int] = {}

    def read(self, batch: Batch) -> Verdicts:
        for row, version in enumerate(self._texts(batch, self._version)):
            if version not in ("", str(FORMAT_VERSION)):
                where = self._table.where(batch.lines[row])
                raise UsageError(f"{where}: labels of format {version}; this psrvote reads {FORMAT_VERSION}")
        cells = batch.texts(self.label_column)
        meanings = {cell: self._meaning(cell, batch.lines[cells.index(cell)]) for cell in dict.fromkeys(cells)}
        rows, labels = [], []
        for row, (cell, note) in enumerate(zip(cells, self._texts(batch, self._note), strict=True)):
            label = meanings[cell]
            why = "rows with no verdict" if label is None else note and _DOUBTFUL.get((note.lower(), label))
            if why:
                self._passed_over[why].append(int(batch.lines[row]))
            else:
                rows.append(row)
                labels.append(label)
        names = self._texts(batch, self._source)
        sources = {name: _source_name(name) for name in set(names)}
        return Verdicts(np.array(rows, np.int64), np.array(labels, bool), [sources[names[row]] for row in rows])

    def remarks(self) -> list[str]:
        table = self._table
        remarks = [
            f"{table.path}: left out {why}: {len(lines):,} ({table.row_word} {some(lines)})"
            for why, lines in self._passed_over.items()
        ]
        if table.find(*LABEL_COLUMNS) is None and (
            table.has_header or any(map(any, table.head[self.label_column + 1 :]))
        ):
            name = repr(table.columns[self.label_column]) if table.has_header else self.label_column + 1
            remarks.append(f"{table.path}: the labels are taken from column {name}")
        return remarks

    def _meaning(self, cell: str, line: int) -> bool | None:
        try:
            label = read_label(cell)
        except ValueError as error:
            raise UsageError(f"{self._table.where(line)}: {error}") from None
        if label is False and cell[0] in "-0":
            self._first_line_of.setdefault(cell[0], line)
            if len(self._first_line_of) > 1:
                raise UsageError(
                    f"{self._table.where(self._first_line_of['-'])}: beside labels of 0, -1 could mean a "
                    "non-pulsar or no verdict; write 0 or leave the cell empty"
                )
        return label

    @staticmethod
    def _texts(batch: Batch, column: int | None) -> Sequence[str]:
        return [""] * len(batch.lines) if column is None else batch.texts(column)


def _source_name(cell: str) -> str:
    """One spelling for "PSR J0437-4715" and "j0437-4715". A word such as "RFI" or "none" names no source."""
    if not cell.strip("-*") or (is_label(cell) and not cell.isdigit()):
        return ""
    return plain_name(cell.replace("−", "-").replace("-", "−")).removeprefix("psr").lstrip("_")
