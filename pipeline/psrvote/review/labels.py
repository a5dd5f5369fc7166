"""The labels that people give on the review page, kept as a table that `psrvote train` reads."""

import csv
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from psrvote.atomic import write_atomically
from psrvote.errors import UsageError
from psrvote.ids import lasting_id
from psrvote.labelled.labels import FORMAT_VERSION, meaning
from psrvote.labelled.reviewed import remembered_ids
from psrvote.store.folder import LABELS
from psrvote.tables.cells import plain_name
from psrvote.tables.text import TextTable
from psrvote.tables.writer import csv_lines, unguard

COLUMNS = ("path", "label", "verdict", "time", "format_version", "id")

VERDICTS = {"pulsar": "1", "known": "1", "unsure": "", "interference": "0", "noise": "0"}
"""The label that each verdict gives. Training passes over a row with none."""

_IN_A_WORD = {True: "pulsar", False: "interference", None: "unsure"}


@dataclass(frozen=True)
class _Row:
    line: int
    """Where its text is."""

    cells: list[str]
    verdict: str | None


class LabelFile:
    """A run's labels.csv. A change rewrites one row, and leaves every other byte as it was typed.

    The file is replaced whole, so a crash leaves the old one or the new.
    """

    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder / LABELS
        self._stamp: tuple[int, ...] | None = ()

    def verdicts(self) -> dict[str, str]:
        """As the file has them now: by id or, where that is not known, by path."""
        self._refresh()
        return {key: rows[-1].verdict for key, rows in self._rows.items() if rows[-1].verdict}

    def set(self, id_: str, path: str, verdict: str | None) -> None:
        """Give a candidate a verdict, or none. The change is on disk when this returns."""
        with self._lock():
            self._refresh()
            self._stamp = ()  # Until it is saved, what is held is not what the file has.
            self._add_columns()
            key = lasting_id(id_) or path
            ours = dict.fromkeys(COLUMNS, "") | {
                "path": path,
                "id": id_ * (key == id_),
                "format_version": str(FORMAT_VERSION),
            }
            if verdict:
                ours |= {"label": VERDICTS[verdict], "verdict": verdict, "time": f"{datetime.now(UTC):%FT%TZ}"}
            if not (rows := self._rows.pop(id_, []) + self._rows.pop(path, [])):
                rows = [_Row(len(self._lines), [], None)]
                self._lines.append("")
            for row in rows:
                names, given = self._names, row.cells + [""] * (len(self._names) - len(row.cells))
                cells = [ours.get(name, cell) for name, cell in zip(names, given, strict=False)] + given[len(names) :]
                has_remarks = any(
                    cell for name, cell in zip([*names, *[""] * len(given)], given, strict=False) if name not in ours
                )
                self._lines[row.line] = self._text(cells) if verdict or has_remarks else ""
                if self._lines[row.line]:
                    self._rows.setdefault(key, []).append(_Row(row.line, cells, verdict))
            with write_atomically(self.path.resolve()) as partial:
                partial.write_bytes("".join(self._lines).encode(errors="surrogateescape"))
            _sync_folder(self.path.resolve().parent)
            self._stamp = self._stamp_now()

    def _refresh(self) -> None:
        """Take in what another reviewer or an editor has written."""
        if (stamp := self._stamp_now()) == self._stamp:
            return
        self._lines, self._names, self._header, self._delimiter = [",".join(COLUMNS) + "\n"], list(COLUMNS), 0, ","
        self._rows: dict[str, list[_Row]] = {}
        if stamp and stamp[1]:
            self._read()
        self._stamp = stamp

    def _read(self) -> None:
        table = TextTable(str(self.path))
        self._names, self._header, self._delimiter = (
            list(map(plain_name, table.columns)),
            table.layout.skip - 1,
            table.layout.delimiter,
        )
        if not ({"path", "id"} & {*self._names} and {"label", "verdict"} & {*self._names}):
            raise UsageError(f"{self.path} lacks a column of paths or of labels; move it aside")
        self._lines = lines = table.records_as_written()
        last = max(number for number, line in enumerate(lines) if line)
        lines[last] += "\n" * (not lines[last].endswith(("\n", "\r")))
        remembered = remembered_ids(self.path.parent)
        for first in (line - 1 for batch in table.batches() for line in batch.lines.tolist()):
            (cells,) = csv.reader([lines[first]], delimiter=self._delimiter, skipinitialspace=True)
            cells = list(map(unguard, cells))
            named = dict(zip(self._names, map(str.strip, cells), strict=False))
            path, label, word, _, version, id_ = (named.get(name, "") for name in COLUMNS)
            is_pulsar = meaning(label, word, version, table.where(first + 1))
            verdict = word.lower() if word.lower() in VERDICTS else _IN_A_WORD[is_pulsar] if label or word else None
            self._rows.setdefault(lasting_id(id_) or remembered.get(path, path), []).append(_Row(first, cells, verdict))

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

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """The lock's file is open to teammates while it is held, and gone afterwards."""
        path = self.path.with_name(f".{LABELS}.lock")
        while True:
            with path.open("a") as file:
                with suppress(OSError):  # It may be a teammate's.
                    os.fchmod(file.fileno(), 0o666)
                with suppress(OSError):  # Lustre may be mounted without locks.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if _is_at(path, file.fileno()):  # Or else its holder has removed it meanwhile.
                    try:
                        yield
                        return
                    finally:
                        with suppress(OSError):
                            path.unlink()


def _is_at(path: Path, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


def _sync_folder(folder: Path) -> None:
    """Make a file's new name last through a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
