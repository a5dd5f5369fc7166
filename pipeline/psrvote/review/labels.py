"""The labels that people give on the review page, kept as a table that `psrvote train` reads."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from psrvote.errors import UsageError
from psrvote.labelled import FORMAT_VERSION
from psrvote.tables import open_table, write_rows

LABELS_FILE = "labels.csv"
COLUMNS = ("path", "label", "verdict", "time", "format_version")

VERDICTS = {"pulsar": "1", "known": "1", "unsure": None, "interference": "0", "noise": "0"}
"""The label that each verdict gives. Training passes over a row with none."""

Row = tuple[str | None, ...]


class LabelFile:
    """A run's labels.csv. It is replaced whole at each change, so a crash leaves the old file or the new."""

    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder / LABELS_FILE
        self._columns: tuple[str, ...] = COLUMNS
        self._rows: dict[str, Row] = {}
        self._stamp: tuple[int, ...] | None = None

    def verdicts(self) -> dict[str, str]:
        """By path, as the file has them now."""
        self._refresh()
        return {path: verdict for path, (_, _, verdict, *_) in self._rows.items() if verdict}

    def set(self, path: str, verdict: str | None) -> None:
        """Give a candidate a verdict, or none. The change is on disk when this returns."""
        with self._lock():
            self._refresh()
            rows = self._rows.copy()
            if verdict is None:
                rows.pop(path, None)
            else:
                now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
                added_by_hand = rows.get(path, (None,) * len(self._columns))[len(COLUMNS) :]
                rows[path] = (path, VERDICTS[verdict], verdict, now, str(FORMAT_VERSION), *added_by_hand)
            write_rows(self.path, self._columns, rows.values())
            self._rows, self._stamp = rows, self._stamp_now()

    def _refresh(self) -> None:
        """Take in what another reviewer or an editor has written."""
        if (stamp := self._stamp_now()) == self._stamp:
            return
        columns, rows = COLUMNS, {}
        if stamp is not None:
            table = open_table(self.path)
            names = [name.lower() for name in table.columns]
            if not set(COLUMNS) <= set(names):
                raise UsageError(f"{self.path} lacks one of the columns {', '.join(COLUMNS)}; move it aside")
            columns = (*COLUMNS, *(name for name in names if name not in COLUMNS))
            for line, cells in table.rows():
                if (version := cells["format_version"]) not in ("", str(FORMAT_VERSION)):
                    raise UsageError(
                        f"{self.path}, line {line}: format version {version}, but this psrvote reads {FORMAT_VERSION}"
                    )
                rows[cells["path"]] = tuple(cells[name] or None for name in columns)
        self._columns, self._rows, self._stamp = columns, rows, stamp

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
