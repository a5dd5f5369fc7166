"""The label that a table gives each of its rows."""

from collections.abc import Iterator
from typing import NamedTuple

from psrvote.errors import UsageError
from psrvote.ids import lasting_id
from psrvote.labelled.examples import some
from psrvote.tables.cells import LABEL_COLUMNS, is_label, plain_name, read_label
from psrvote.tables.columns import label_column, source_column
from psrvote.tables.table import Rows, Table

FORMAT_VERSION = 1
"""Of the labels.csv that the review page keeps."""


class Label(NamedTuple):
    """What is said of a row of scores, a candidate file, an archive's member, or a whole archive or folder."""

    path: str
    is_pulsar: bool

    source: str
    """The name of the pulsar, or of the group of detections."""

    origin: str
    """Where it was said, for messages."""

    id: str = ""


class LabelReader:
    """Reads a table's batches in turn, and keeps account of the rows that it passes over."""

    def __init__(self, table: Table, path: int | None) -> None:
        if (label := label_column(table)) is None:
            raise UsageError(f"{table.path}: no column of labels; head one 'label', or put 1 and 0 in the last column")
        self.column, self._table, self._path = label, table, path
        verdict = table.find("verdict")
        self._others = (
            verdict if verdict != label else None,
            table.find("format_version"),
            source_column(table),
            table.find("id"),
        )
        self._undecided: list[int] = []
        self._meanings: dict[tuple[str, str, str], bool | None] = {}
        self._first_line_of: dict[str, int] = {}

    def read(self, batch: Rows) -> Iterator[tuple[int, Label]]:
        """Each row that has a label, by its place in the batch."""
        blank = [""] * len(batch.lines)
        verdicts, versions, sources, ids = (blank if column is None else batch.texts(column) for column in self._others)
        paths, names = (
            blank if self._path is None else batch.paths(self._path),
            {each: _source_name(each) for each in {*sources}},
        )
        cells = zip(batch.texts(self.column), verdicts, versions, strict=True)
        for row, (line, said) in enumerate(zip(batch.lines.tolist(), cells, strict=True)):
            if said not in self._meanings:
                self._meanings[said] = self._meaning(said, line)
            if (is_pulsar := self._meanings[said]) is None:
                self._undecided.append(line)
            else:
                yield (
                    row,
                    Label(paths[row], is_pulsar, names[sources[row]], self._table.where(line), lasting_id(ids[row])),
                )

    def remarks(self) -> list[str]:
        table, lines = self._table, self._undecided
        remarks = [
            f"{table.path}: left out rows with no verdict: {len(lines):,} ({table.row_word} {some(lines)})"
        ] * bool(lines)
        if table.find(*LABEL_COLUMNS) is None and (table.has_header or any(map(any, table.head[self.column + 1 :]))):
            name = repr(table.columns[self.column]) if table.has_header else self.column + 1
            remarks.append(f"{table.path}: the labels are taken from column {name}")
        return remarks

    def _meaning(self, said: tuple[str, str, str], line: int) -> bool | None:
        is_pulsar, sign = meaning(*said, self._table.where(line)), said[0][:1]
        if is_pulsar is False and sign in ("-", "0"):
            self._first_line_of.setdefault(sign, line)
            if len(self._first_line_of) > 1:
                raise UsageError(
                    f"{self._table.where(self._first_line_of['-'])}: beside labels of 0, -1 could mean a "
                    "non-pulsar or no verdict; write 0 or leave the cell empty"
                )
        return is_pulsar


def meaning(label: str, verdict: str, version: str, where: str) -> bool | None:
    """What a row's label and its verdict say together. Either may be empty."""
    if version.removesuffix(".0") not in ("", str(FORMAT_VERSION)):
        raise UsageError(f"{where}: labels of format version {version}; this psrvote reads {FORMAT_VERSION}")
    try:
        meanings = {read_label(cell) for cell in (label, verdict) if cell}
    except ValueError as error:
        raise UsageError(f"{where}: {error}") from None
    if len(meanings) > 1:
        raise UsageError(f"{where}: the verdict {verdict!r} contradicts the label {label!r}; change or clear one")
    return next(iter(meanings), None)


def _source_name(cell: str) -> str:
    """One spelling for "PSR J0437-4715" and "j0437-4715". A word such as "RFI" or "none" names no source."""
    if not cell.strip("-*") or (is_label(cell) and not cell.isdigit()):
        return ""
    return plain_name(cell.replace("−", "-").replace("-", "−")).removeprefix("psr").lstrip("_")
