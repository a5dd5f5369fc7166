"""The files that candidates come from."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from psrvote.formats import compression

ARCHIVE_SUFFIXES = (".tar", *(f".tar{packed}" for packed in compression.ENDINGS), ".tgz", ".tbz2", ".txz", ".zip")

END = 2**62
"""Past the last entry of any file."""

# In place of a size.
NOT_A_FILE = -1
MISSING = -2
UNREACHABLE = -3

_ARCHIVE_ON_THE_WAY = re.compile(f"(?:{'|'.join(map(re.escape, ARCHIVE_SUFFIXES))})(?=/)", re.IGNORECASE)
_ENDING = re.compile(r"(?<=[^/])\.[a-z][a-z0-9]{0,9}(\.(gz|bz2|xz|zst))?\Z")
_UP = re.compile(r"/\.\.(?=/|\Z)")

Fault = tuple[str, str]
"""A path, and what is wrong with it."""


class InputFile(NamedTuple):
    """A candidate file, an archive or a table, as it was when it was found.

    Its entries are the candidate itself, the archive's members or the table's rows.
    """

    path: str
    """Absolute, with links unresolved."""

    size: int
    mtime_ns: int

    companion_mtime_ns: int = 0
    """Of a file that is read along with it, such as PulsarX's .cands. 0 if there is none."""

    start: int = 0
    """With `stop`, which of its entries are meant, so that jobs can share an archive or go on with one."""

    stop: int = END

    offset: int = 0
    """The byte of a plain tar archive at which entry `start` lies, if that is known."""


VERSION = ("path", "size", "mtime_ns", "companion_mtime_ns")
"""The columns that tell one content of a file from another."""

FILE_SCHEMA = pa.schema({"path": pa.binary(), **dict.fromkeys(InputFile._fields[1:], pa.int64())})


def files_in(table: pa.Table) -> Iterator[InputFile]:
    """The files in a table that has the first of the columns of `FILE_SCHEMA`."""
    for batch in table.select([name for name in FILE_SCHEMA.names if name in table.column_names]).to_batches(2048):
        paths, *others = (column.to_pylist() for column in batch.columns)
        yield from map(InputFile, map(os.fsdecode, paths), *others)


def is_archive_name(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def ending_of(name: str) -> str:
    """The ending by which a file that is passed over is counted. A beam's number or a date is no ending."""
    found = _ENDING.search(name[-16:].lower())
    return found[0] if found else "no ending"


def archive_above(path: str | os.PathLike[str]) -> str | None:
    """The archive that a member's path leads into, if it does."""
    name = os.fspath(path)
    above = (name[: found.end()] for found in _ARCHIVE_ON_THE_WAY.finditer(name))
    return next(filter(os.path.isfile, above), None)


def is_there(path: str | os.PathLike[str]) -> bool:
    """Whether something has this name, be it a dead link, or the path leads into an archive."""
    return os.path.lexists(path) or archive_above(path) is not None


def absolute(path: str | os.PathLike[str], start: str | os.PathLike[str] = ".") -> str:
    """A path from `start`, made absolute. Links stay unresolved, but `..` behind one leads out of its target."""
    done, *rest = _UP.split(os.path.join(start, path))
    for part in rest:
        done = os.path.abspath(done or "/")
        if os.path.islink(done):
            done = os.path.realpath(done)
        done = os.path.dirname(done).rstrip("/") + part
    return os.path.abspath(done or "/")


def is_gone(path: str | bytes) -> bool:
    """Whether a file is certainly not there. One that cannot be reached may still be."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def explain(error: BaseException) -> str:
    """Why a file could not be read, without its name."""
    return getattr(error, "strerror", None) or str(error)


def check_unchanged(file: InputFile, now: os.stat_result) -> None:
    """Refuse a file that has changed since it was listed, for its results are filed under that size and time."""
    if now.st_size != file.size or now.st_mtime_ns != file.mtime_ns:
        raise OSError("it changed after it was listed")
