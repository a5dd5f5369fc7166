"""The labels that people give on the review page, kept as a table that `psrvote train` reads."""

import fcntl
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from psrvote.errors import UsageError
from psrvote.labelled import FORMAT_VERSION
from psrvote.store.folder import LABELS
from psrvote.tables import open_table, write_csv
from psrvote.tables.cells import plain_name

COLUMNS: tuple[str, ...] = ("path", "label", "verdict", "time", "format_version")

VERDICTS = {"pulsar": "1", "known": "1", "unsure": "", "interference": "0", "noise": "0"}
"""The label that each verdict gives. Training passes over a row with none."""


class LabelFile:
    """A run's labels.csv. It is replaced whole at each change, so a crash leaves the old file or the new."""

    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder / LABELS
        self._table = _as_table([], COLUMNS)
        self._stamp: tuple[int, ...] | None = None

    def verdicts(self) -> dict[str, str]:
        """By path, as the file has them now."""
        self._refresh()
        paths, verdicts = (map(os.fsdecode, self._table[name].to_pylist()) for name in ("path", "verdict"))
        pairs = zip(paths, map(str.lower, verdicts), strict=True)
        return {path: verdict for path, verdict in pairs if verdict in VERDICTS}

    def set(self, path: str, verdict: str | None) -> None:
        """Give a candidate a verdict, or none. The change is on disk when this returns."""
        with self._lock():
            self._refresh()
            is_own = pc.equal(self._table["path"], os.fsencode(path))
            table = self._table.filter(pc.invert(is_own))
            if verdict is not None:
                now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
                earlier, *_ = self._table.filter(is_own).to_pylist() or [{}]
                cells = (path, VERDICTS[verdict], verdict, now, str(FORMAT_VERSION))
                row = earlier | dict(zip(COLUMNS, cells, strict=True))
                table = pa.concat_tables([table, _as_table([row], table.column_names)]).combine_chunks()
            write_csv(self.path, table.column_names, [table])
            _sync_folder(self.path.parent)
            self._table, self._stamp = table, self._stamp_now()

    def _refresh(self) -> None:
        """Take in what another reviewer or an editor has written."""
        if (stamp := self._stamp_now()) != self._stamp:
            self._table, self._stamp = _read(self.path) if stamp else _as_table([], COLUMNS), stamp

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
        with self.path.with_name(".labels.lock").open("a") as file:
            with suppress(OSError):  # Lustre may be mounted without locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _read(path: Path) -> pa.Table:
    """Every column, those that someone has added included."""
    table = open_table(path)
    names = [plain_name(name) for name in table.columns]
    if not set(COLUMNS) <= set(names):
        raise UsageError(f"{path} lacks one of the columns {', '.join(COLUMNS)}; move it aside")
    rows = []
    for line, cells in table.rows():
        if (version := cells["format_version"].removesuffix(".0")) not in ("", str(FORMAT_VERSION)):
            raise UsageError(f"{table.where(line)}: format version {version} is not {FORMAT_VERSION}")
        rows.append(cells)
    return _as_table(rows, [*COLUMNS, *names])


def _as_table(rows: Sequence[Mapping[str, str | bytes]], columns: Iterable[str]) -> pa.Table:
    """Cells as bytes, since a path need not be UTF-8."""
    return pa.table({name: pa.array([os.fsencode(row.get(name, "")) for row in rows], pa.binary()) for name in columns})


def _sync_folder(folder: Path) -> None:
    """Make a file's new name last through a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
