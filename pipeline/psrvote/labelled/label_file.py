"""The labels that people give on the review page, kept as a table that `psrvote train` reads."""

import csv
import os
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from psrvote.atomic import sync_folder, write_atomically
from psrvote.errors import UsageError
from psrvote.formats.ids import lasting_id
from psrvote.inputs.tables.cells import plain_name
from psrvote.inputs.tables.text import TextTable
from psrvote.inputs.tables.writer import csv_lines, unguard
from psrvote.labelled.opinions import FORMAT_VERSION, VERDICTS, Opinion, meaning
from psrvote.locking import locked
from psrvote.store.folder import LABELS, RunFolder
from psrvote.store.record import read_json

COLUMNS = ("path", "label", "verdict", "time", "format_version", "id", "author", "tier", "comment")

_IN_A_WORD = {True: "pulsar", False: "interference", None: "unsure"}
_LABELS = {True: "1", False: "0", None: ""}


class Row(NamedTuple):
    line: int
    """Where its text is."""

    text: str
    cells: list[str]
    author: str
    opinion: Opinion | None


def _instant(time: str) -> datetime:
    """A label with no time is the earliest."""
    try:
        instant = datetime.fromisoformat(time or "0001-01-01")
    except ValueError:
        raise UsageError(f"which of two labels is the later? Write the time {time!r} as 2027-01-31T12:00:00Z") from None
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)


def remembered_ids(run: Path) -> dict[str, str]:
    """By path, the ids of the candidates whose labels give only a path, as those of release 0.1.0 do."""
    return read_json(RunFolder(run).label_ids, dict) or {}


class LabelFile:
    """A run's labels.csv, with a row for each candidate and author. A change rewrites that row, and no other byte.

    The file is replaced whole, so a crash leaves the old one or the new. A candidate goes by its id or, where that
    is not known, by its path.
    """

    def __init__(self, run_folder: Path, name: str = LABELS) -> None:
        self.path = run_folder / name

        self.readings = 0
        """How often it has been read anew, since someone else had changed it."""

        self._stamp: tuple[int, ...] | None = ()

    def opinions(self) -> dict[str, list[Opinion]]:
        """As the file has them now."""
        self.refresh()
        return {key: said for key in self._rows if (said := self.opinions_of(key))}

    def opinions_of(self, *keys: str) -> list[Opinion]:
        """Each author's last."""
        last = {row.author.casefold(): row.opinion for key in keys for row in self._rows.get(key, ())}
        return list(filter(None, last.values()))

    def set(self, id_: str, path: str, author: str, opinion: Opinion | None) -> list[Row]:
        """Give one author's opinion, or none. It is on disk when this returns, with the rows that it replaced."""
        with self._changing():
            return self._set(id_, path, author, opinion)

    def restore(self, id_: str, path: str, author: str, rows: Sequence[Row]) -> None:
        """Undo `set`."""
        with self._changing():
            places = [row.line for row in self._take(id_, path, author)]
            for row in rows:
                is_free = row.line < len(self._lines) and not self._lines[row.line] and row.line not in places
                self._put(lasting_id(id_) or path, places.pop(0) if places else row.line if is_free else None, row)

    def merge(self, other: "LabelFile", author: str, keys: Container[str]) -> int:
        """Take in another file's labels of these ids and paths, and return how many were news.

        Those with no author become `author`'s. Of one person's two opinions of a candidate, the later counts.
        """
        theirs, merged = {key: each for key, each in other.opinions().items() if key in keys}, 0
        with self._changing():
            for key, opinions in theirs.items():
                id_, path = lasting_id(key), other._named(other._rows[key][-1].cells).get("path", "")
                for opinion in opinions:
                    held = self.opinions_of(path, key)
                    signed = opinion._replace(author=opinion.author or author)
                    own = [each for each in held if each.author.casefold() == signed.author.casefold()]
                    if opinion not in held and (not own or _instant(own[0].time) < _instant(signed.time)):
                        self._set(id_, path, signed.author, signed)
                        merged += 1
        return merged

    def refresh(self) -> None:
        """Take in what another reviewer or an editor has written."""
        if (stamp := self._stamp_now()) == self._stamp:
            return
        self._lines, self._names, self._header, self._delimiter = [",".join(COLUMNS) + "\n"], list(COLUMNS), 0, ","
        self._rows: dict[str, list[Row]] = {}
        if stamp and stamp[1]:
            self._read()
        self._stamp, self.readings = stamp, self.readings + 1

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with locked(self.path.with_name(f".{self.path.name}.lock")):
            self.refresh()
            self._stamp = ()  # Until it is saved, what is held is not what the file has.
            self._add_columns()
            yield
            with write_atomically(self.path.resolve()) as partial:
                partial.write_bytes("".join(self._lines).encode(errors="surrogateescape"))
            sync_folder(self.path.resolve().parent)
            self._stamp = self._stamp_now()

    def _set(self, id_: str, path: str, author: str, opinion: Opinion | None) -> list[Row]:
        ours = dict.fromkeys(COLUMNS, "") | {"path": path, "id": lasting_id(id_), "format_version": str(FORMAT_VERSION)}
        ours |= {"author": author} | (
            opinion._asdict() | {"label": _LABELS[VERDICTS[opinion.verdict]]} if opinion else {}
        )
        before = self._take(id_, path, author)
        places: list[tuple[int | None, list[str]]] = [(row.line, row.cells) for row in before]
        for line, given in places or [(None, [])]:
            names = self._names + [""] * (len(given) - len(self._names))
            typed = zip(names, given + [""] * (len(names) - len(given)), strict=True)
            cells = [ours.get(name, cell) for name, cell in typed]
            if opinion or any(cell for name, cell in zip(names, cells, strict=True) if name not in ours):
                self._put(ours["id"] or path, line, Row(0, self._text(cells), cells, author, opinion))
        return before

    def _take(self, id_: str, path: str, author: str) -> list[Row]:
        """Remove an author's rows of a candidate."""
        taken = []
        for key in {id_, path} & self._rows.keys():
            taken += [row for row in self._rows[key] if row.author.casefold() == author.casefold()]
            self._rows[key] = [row for row in self._rows[key] if row not in taken]
        for row in taken:
            self._lines[row.line] = ""
        return taken

    def _put(self, key: str, line: int | None, row: Row) -> None:
        """With no line, at the end."""
        line = len(self._lines) if line is None else line
        self._lines[line : line + 1] = [row.text]
        self._rows.setdefault(key, []).append(row._replace(line=line))

    def _read(self) -> None:
        table = TextTable(str(self.path))
        self._names = list(map(plain_name, table.columns))
        self._header, self._delimiter = table.layout.skip - 1, table.layout.delimiter
        if not ({"path", "id"} & {*self._names} and {"label", "verdict"} & {*self._names}):
            raise UsageError(f"{self.path} lacks a column of paths or of labels; move it aside")
        self._lines = lines = table.records_as_written()
        last = max(number for number, line in enumerate(lines) if line)
        lines[last] += "\n" * (not lines[last].endswith(("\n", "\r")))
        remembered = remembered_ids(self.path.parent)
        numbers = [line - 1 for batch in table.batches() for line in batch.lines.tolist()]
        reader = csv.reader(map(lines.__getitem__, numbers), delimiter=self._delimiter, skipinitialspace=True)
        meanings: dict[tuple[str, str, str], bool | None] = {}
        for line, cells in zip(numbers, reader, strict=True):
            named = self._named(cells := list(map(unguard, cells)) if "'" in lines[line] else cells)
            path, label, word, time, version, id_, author, tier, comment = map(named.get, COLUMNS, repeat(""))
            if (said := (label, word, version)) not in meanings:
                meanings[said] = meaning(*said, table.where(line + 1))
            verdict = word.lower() if word.lower() in VERDICTS else _IN_A_WORD[meanings[said]]
            opinion = Opinion(verdict, author, tier.removesuffix(".0"), comment, time) if label or word else None
            row = Row(line, lines[line], cells, author, opinion)
            self._rows.setdefault(lasting_id(id_) or remembered.get(path, path), []).append(row)

    def _named(self, cells: Sequence[str]) -> Mapping[str, str]:
        return dict(zip(self._names, map(str.strip, cells), strict=False))

    def _add_columns(self) -> None:
        """Those of ours that the file lacks go behind any cell that someone has typed without a heading."""
        if lacking := [name for name in COLUMNS if name not in self._names]:
            header = self._lines[self._header].rstrip("\r\n")
            headed = len(next(csv.reader([header], delimiter=self._delimiter)))
            width = max(headed, len(self._names), *(len(row.cells) for rows in self._rows.values() for row in rows))
            added = self._delimiter.join(["", *[""] * (width - headed), *lacking])
            self._lines[self._header] = header + added + self._lines[self._header][len(header) :]
            self._names += [""] * (width - len(self._names)) + lacking

    def _text(self, cells: list[str]) -> str:
        columns = [pa.array([cell.encode(errors="surrogateescape")]) for cell in cells]
        line = csv_lines(columns, self._delimiter).to_pybytes().decode(errors="surrogateescape")
        return line[:-1] + "\r\n" if self._lines[self._header].endswith("\r\n") else line

    def _stamp_now(self) -> tuple[int, ...] | None:
        try:
            # Opening, unlike a bare stat, makes NFS ask its server.
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns
