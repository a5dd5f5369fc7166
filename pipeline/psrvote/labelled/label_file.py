"""Changing a run's labels.csv, one row at a time."""

import csv
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from psrvote.atomic import sync_folder, write_atomically
from psrvote.errors import UsageError
from psrvote.formats.ids import lasting_id
from psrvote.inputs.tables.cells import PATH_COLUMNS, plain_name
from psrvote.inputs.tables.layout import SPACES
from psrvote.inputs.tables.text import TextTable
from psrvote.inputs.tables.writer import csv_lines, unguard
from psrvote.labelled.labels import FORMAT_VERSION, VERDICTS, Label, LabelReader, Opinion, both_texts, comparable
from psrvote.locking import locked
from psrvote.store.folder import LABELS

COLUMNS = ("path", "label", "verdict", "time", "format_version", "id", "author", "tier", "comment")

_LABEL_CELLS = {True: "1", False: "0", None: ""}

Note = tuple[str, str]
"""A heading, which may be empty, and what someone has typed under it."""


class SavedRow(NamedTuple):
    """A row as it was before a change."""

    label: Label
    text: str


def latest_opinions(labels: Iterable[Label]) -> list[Opinion]:
    """Each author's last verdict, among labels in the order of their file."""
    opinions = (label.opinion for label in labels if label.opinion.verdict)
    return list({comparable(opinion.author): opinion for opinion in opinions}.values())


def main_row(rows: Sequence[Label]) -> Label | None:
    """Of one author's rows on one candidate, the last with a verdict, or else the last."""
    return next((row for row in reversed(rows) if row.opinion.verdict), rows[-1] if rows else None)


def cells_in(record: str, delimiter: str) -> list[str]:
    """All the cells of a row's text, even those beyond the last heading."""
    return list(map(unguard, next(csv.reader([record], delimiter=delimiter, skipinitialspace=True), [])))


class LabelFile:
    """A run's labels.csv, with a row for each candidate and author. A change rewrites that row, and no other byte.

    The file is replaced whole, so a crash leaves the old one or the new. Rows are found by `Label.key`. A candidate
    may have several keys, such as its id and the path that an old row gives.
    """

    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder / LABELS

        self.readings = 0
        """How often it has been read anew, since someone else had changed it."""

        self._stamp: tuple[int, ...] | None = ()

    def refresh(self) -> None:
        """Take in what another reviewer or an editor has written."""
        if (stamp := self._stamp_now()) == self._stamp:
            return
        self._lines: dict[int, str] = {1: ",".join(COLUMNS) + "\n"}
        self._labels: dict[str, list[Label]] = defaultdict(list)
        self._headings, self._header_line, self._delimiter = list(COLUMNS), 1, ","
        self._columns = {name: column for column, name in enumerate(COLUMNS)}
        self._lacking: list[str] = []
        self._is_ours = True
        if stamp and stamp[1]:
            self._read()
        self._stamp, self.readings = stamp, self.readings + 1

    def keys(self) -> list[str]:
        return [key for key, labels in self._labels.items() if labels]

    def labels_of(self, keys: Iterable[str], author: str | None = None) -> list[Label]:
        """The rows with these keys, by anyone or by one author, in the order of the file."""
        labels = [label for key in set(keys) for label in self._labels.get(key, ())]
        if author is not None:
            labels = [label for label in labels if label.opinion.is_by(author)]
        return sorted(labels, key=lambda label: label.line)

    def set(
        self, id_: str, path: str, author: str, opinion: Opinion | None, keys: Collection[str] | None = None
    ) -> list[SavedRow]:
        """Give one author's opinion, or take it back. It is on disk when this returns, with the rows as they were.

        `keys` are those that the candidate's rows may have. By default they are its id and its path. Comments stay.
        """
        with self.changing():
            rows = self.labels_of((id_, path) if keys is None else keys, author)
            before = self._as_saved(rows)
            if opinion and not rows:
                self.write(Label(path, lasting_id(id_), opinion))
            new = opinion or Opinion("", author)
            for row in rows:
                comment = both_texts(row.opinion.comment, new.comment)
                self.write(Label(path, lasting_id(id_), new._replace(comment=comment)), over=row)
            return before

    def set_comment(self, said: Label, replaces: str, keys: Collection[str]) -> list[SavedRow]:
        """Change an author's comment, and not their verdict. It returns as `set` does.

        `replaces` is the comment that they had before them. Any other that is there by now is kept beside the new one.
        """
        with self.changing():
            rows = self.labels_of(keys, said.opinion.author)
            before = self._as_saved(rows)
            if not (row := main_row(rows)):
                self.write(said)
                return before
            comment = said.opinion.comment
            if row.opinion.comment != replaces:
                comment = both_texts(row.opinion.comment, comment)
            self.write(said._replace(opinion=row.opinion._replace(comment=comment)), over=row)
            return before

    def restore(self, keys: Collection[str], author: str, before: Sequence[SavedRow]) -> None:
        """Undo `set` or `set_comment`."""
        with self.changing():
            rows = self.labels_of(keys, author)
            for row in rows:
                self._remove(row)
            for label, text in before:
                if rows:
                    line = rows.pop(0).line
                elif self._lines.get(label.line) == "":
                    line = label.line
                else:
                    line = len(self._lines) + 1
                self._put(label._replace(line=line), text)

    def check_writable(self) -> None:
        """Refuse a table whose labels would be read otherwise once it had our columns."""
        if not self._is_ours:
            raise UsageError(
                f"{self.path} lacks a heading for its paths or its labels; rename it, and add it with --merge"
            )

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Keep others from the file, and at the end save whatever `write` has changed."""
        with locked(self.path.with_name(f".{self.path.name}.lock")):
            self.refresh()
            self.check_writable()
            stamp, self._stamp = self._stamp, ()  # Until it is saved, what is held is not what the file has.
            before = self._lines.copy()
            yield
            if self._lines != before:
                with write_atomically(self.path.resolve()) as partial:
                    partial.write_bytes("".join(self._lines.values()).encode(errors="surrogateescape"))
                sync_folder(self.path.resolve().parent)
                stamp = self._stamp_now()
            self._stamp = stamp

    def write(self, label: Label, over: Label | None = None, notes: Iterable[Note] = ()) -> None:
        """Put a label in place of the row `over`, or at the end. The row's other cells stay, and gain the `notes`.

        A row that would say nothing is removed.
        """
        for name in self._lacking:
            self._columns[name] = self._column_headed(name)
        self._lacking = []
        cells = defaultdict(str, enumerate(self._cells_of(over) if over else ()))
        for heading, text in notes:
            column = self._column_headed(heading or "note")
            cells[column] = both_texts(cells[column], text)
        ours = {
            **label.opinion._asdict(),
            "path": label.path,
            "id": label.id,
            "label": _LABEL_CELLS[VERDICTS.get(label.opinion.verdict)],
            "format_version": str(FORMAT_VERSION),
        }
        has_notes = any(cell for column, cell in cells.items() if column not in self._columns.values())
        cells.update({column: ours[name] for name, column in self._columns.items()})
        if over:
            self._remove(over)
        if label.opinion.verdict or label.opinion.comment or has_notes:
            text = self._as_line([cells[column] for column in range(max(len(self._headings), max(cells) + 1))])
            self._put(label._replace(line=over.line if over else len(self._lines) + 1), text)

    def has_note(self, row: Label, note: Note) -> bool:
        """Whether a row says this already: under the same heading or, for a note with none, anywhere."""
        heading, text = note
        cells = self._cells_of(row)
        if heading:
            named = zip(self._headings, cells, strict=False)
            cells = [cell for name, cell in named if name == plain_name(heading)]
        return any(both_texts(cell, text) == cell for cell in cells)

    def _read(self) -> None:
        table = TextTable(str(self.path))
        reader = LabelReader(table)
        for label in reader.labels():
            self._labels[label.key].append(label)
        self._lines = dict(enumerate(table.records_as_written(), 1))
        last = max(line for line, text in self._lines.items() if text)
        if not self._lines[last].endswith(("\n", "\r")):
            self._lines[last] += "\n"

        self._header_line, self._delimiter = table.layout.skip, table.layout.delimiter
        # A cell that someone has typed beyond the last heading has a column too.
        self._headings = [*map(plain_name, table.columns), *[""] * (reader.width - len(table.columns))]
        self._columns = {name: column for name, column in reader.columns.items() if name in COLUMNS}
        self._lacking = [name for name in COLUMNS if name not in self._columns]
        if reader.is_export:  # With these, its columns would be read otherwise.
            self._lacking = [name for name in self._lacking if name not in ("label", "format_version")]
        names_paths = "path" not in self._columns or self._headings[self._columns["path"]] in PATH_COLUMNS
        is_plain = table.has_header and not table.layout.arff and self._delimiter != SPACES
        self._is_ours = is_plain and names_paths and not reader.is_guessing

    def _column_headed(self, heading: str) -> int:
        """The column with this heading, which is added behind the others if there is none."""
        if plain_name(heading) not in self._headings:
            line = self._lines[self._header_line]
            header = line.rstrip("\r\n")
            written = cells_in(header.removeprefix("\ufeff"), self._delimiter)
            if written[0] and not self._headings[0]:  # R gives its column of row names no cell in the header.
                header, written = self._delimiter + header, ["", *written]
            self._headings += [""] * (len(written) - len(self._headings))
            blanks = [""] * (len(self._headings) - len(written))
            self._lines[self._header_line] = header + self._delimiter + self._as_line([*blanks, heading])
            self._headings.append(plain_name(heading))
        return self._headings.index(plain_name(heading))

    def _as_saved(self, rows: Iterable[Label]) -> list[SavedRow]:
        return [SavedRow(row, self._lines[row.line]) for row in rows]

    def _cells_of(self, row: Label) -> list[str]:
        return cells_in(self._lines[row.line], self._delimiter)

    def _remove(self, row: Label) -> None:
        self._labels[row.key].remove(row)
        self._lines[row.line] = ""

    def _put(self, label: Label, text: str) -> None:
        self._labels[label.key].append(label)
        self._lines[label.line] = text

    def _as_line(self, cells: Sequence[str]) -> str:
        columns = [pa.array([cell.encode(errors="surrogateescape")]) for cell in cells]
        line = csv_lines(columns, self._delimiter).to_pybytes().decode(errors="surrogateescape")
        return line[:-1] + "\r\n" if self._lines[self._header_line].endswith("\r\n") else line

    def _stamp_now(self) -> tuple[int, ...] | None:
        try:
            # Opening, unlike a bare stat, makes NFS ask its server.
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns
