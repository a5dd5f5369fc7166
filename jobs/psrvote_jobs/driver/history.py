"""The changes of every command that has ended, from which history.csv is made.

A command's changes count from the moment that its shortlist is remembered, with their name. Until then, the next
command would find them again. So whenever one is killed, no change is lost or kept twice.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from psrvote.atomic import sync_file
from psrvote.store.spool import read_part, write_part


@dataclass(frozen=True)
class History:
    folder: Path

    def propose(self, changes: pa.Table) -> str:
        """Store a command's changes, which do not count yet. Returns their name."""
        name = str(time.time_ns())
        self.folder.mkdir(exist_ok=True)
        if len(changes):
            timed = changes.add_column(0, "time", pa.repeat(f"{datetime.now(UTC):%FT%TZ}", len(changes)))
            write_part(self.folder / f"{name}.proposed", timed)
            sync_file(self.folder / f"{name}.proposed")
        return name

    def settle(self, remembered: str | None) -> None:
        """Keep the changes of this name, and drop those of any command that did not get so far."""
        for path in self.folder.glob("*.proposed"):
            if path.stem == remembered:
                path.rename(path.with_suffix(".part"))
            else:
                path.unlink()

    def damaged(self) -> list[Path]:
        return [path for path in self.folder.glob("*.part") if read_part(path) is None]

    def tables(self) -> Iterator[pa.Table]:
        """Oldest first."""
        return filter(None, map(read_part, sorted(self.folder.glob("*.part"))))
