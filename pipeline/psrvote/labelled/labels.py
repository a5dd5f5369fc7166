"""The label that a table gives each of its rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from psrvote.errors import UsageError
from psrvote.formats.ids import lasting_id
from psrvote.inputs.tables.cells import LABEL_COLUMNS, is_label, plain_name
from psrvote.inputs.tables.columns import is_export, label_column, source_column
from psrvote.inputs.tables.table import Rows, Table
from psrvote.labelled.examples import some
from psrvote.labelled.opinions import meaning


class Label(NamedTuple):
    """What is said of a row of scores, a candidate file, an archive's member, or a whole archive or folder."""

    path: str
    is_pulsar: bool

    source: str
    """The name of the pulsar, or of the group of detections."""

    origin: str
    """Where it was said, for messages."""

    id: str = ""
    author: str = ""


class LabelReader:
    """Reads a table's batches in turn, and keeps account of the rows that it passes over."""

    def __init__(self, table: Table, path: int | None) -> None:
        if (label := label_column(table)) is None:
            raise UsageError(f"{table.path}: no column of labels; head one 'label', or put 1 and 0 in the last column")
        self.column, self._table, self._path = label, table, path
        verdict = table.find("verdict")
        self._others = (
            verdict if verdict != label and not is_export(table) else None,
            table.find("format_version"),
            source_column(table),
            table.find("id"),
            table.find("author"),
        )
        self._undecided: list[int] = []
        self._meanings: dict[tuple[str, str, str], bool | None] = {}
        self._first_line_of: dict[str, int] = {}

    def read(self, batch: Rows) -> Iterator[tuple[int, Label]]:
        """Each row that has a label, by its place in the batch."""
        blank = [""] * len(batch.lines)
        verdicts, versions, sources, ids, authors = (
            blank if column is None else batch.texts(column) for column in self._others
        )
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
                    Label(
                        paths[row],
                        is_pulsar,
                        names[sources[row]],
                        self._table.where(line),
                        lasting_id(ids[row]),
                        authors[row],
                    ),
                )

    def remarks(self) -> list[str]:
        table, lines = self._table, self._undecided
        remarks = [
            f"{table.path}: left out rows with no verdict: {len(lines):,} ({table.row_word} {some(lines)})"
        ] * bool(lines)
        if table.find(*LABEL_COLUMNS) != self.column and (
            table.has_header or any(map(any, table.head[self.column + 1 :]))
        ):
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


def without_disputes(labels: Sequence[Label]) -> tuple[list[Label], list[str]]:
    """Less the candidates that one person calls a pulsar and another does not, with a remark on those."""
    said: dict[str, set[tuple[bool, str]]] = defaultdict(set)
    for label in labels:
        said[label.id or label.path].add((label.is_pulsar, label.author.casefold()))
    disputed = {key for key, each in said.items() if all(len(set(side)) > 1 for side in zip(*each, strict=True))}
    paths = list({label.path: None for label in labels if (label.id or label.path) in disputed})
    remarks = [f"left out candidates that reviewers dispute: {len(disputed):,} ({some(paths, 2)})"] * bool(disputed)
    return [label for label in labels if (label.id or label.path) not in disputed], remarks


def _source_name(cell: str) -> str:
    """One spelling for "PSR J0437-4715" and "j0437-4715". A word such as "RFI" or "none" names no source."""
    if not cell.strip("-*") or (is_label(cell) and not cell.isdigit()):
        return ""
    return plain_name(cell.replace("−", "-").replace("-", "−")).removeprefix("psr").lstrip("_")
