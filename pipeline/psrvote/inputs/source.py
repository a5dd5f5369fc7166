"""The files that candidates come from."""

import os
import re
from typing import NamedTuple

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst")

_ARCHIVE_ON_THE_WAY = re.compile(f"(?:{'|'.join(map(re.escape, ARCHIVE_SUFFIXES))})(?=/)", re.IGNORECASE)

Fault = tuple[str, str]
"""A path, and what is wrong with it."""


class Source(NamedTuple):
    """A candidate file, an archive or a table, as it was when it was found."""

    path: str
    """Absolute, with links unresolved."""

    size: int
    mtime_ns: int

    start: int = 0
    """With `stop`, the bytes of a plain archive that are meant, so that several jobs can share it."""

    stop: int = 0
    """0 for the end of the file."""

    companion_mtime_ns: int = 0
    """Of a file that is read along with it, such as PulsarX's .cands. 0 if there is none."""

    @property
    def version(self) -> tuple[int, int, int]:
        """What shows a change."""
        return self.size, self.mtime_ns, self.companion_mtime_ns

    @property
    def key(self) -> str:
        """Sorts sources by path, and an archive's slices by their place in it."""
        return f"{self.path}\0{self.start:016x}"


NOT_A_FILE = -1
"""The size given to a pipe, a device or a folder, which must never be opened."""


def is_archive_name(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def archive_above(path: str | os.PathLike[str]) -> str | None:
    """The archive that a member's path leads into, if it does."""
    name = os.fspath(path)
    above = (name[: found.end()] for found in _ARCHIVE_ON_THE_WAY.finditer(name))
    return next(filter(os.path.isfile, above), None)


def explain(error: OSError) -> str:
    """Why a file could not be read, without its name."""
    return error.strerror or str(error)
