"""Files that are either whole or absent, whenever the writer dies."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from psrvote.errors import PsrvoteError

Record = TypeVar("Record")

PARTIAL = ".partial"


class Damaged(PsrvoteError):
    """Something in the store is missing, or is not what its receipt says."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """A path to write to. What was written reaches the disk, and only then takes the name `path`."""
    partial = path.with_name(f".{os.urandom(6).hex()}{PARTIAL}")
    try:
        yield partial
        descriptor = os.open(partial, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_record(path: Path, record: Any) -> None:
    """Write a dataclass, and those in it, as JSON."""
    with write_atomically(path) as partial:
        partial.write_text(json.dumps(record, default=vars) + "\n", encoding="ascii")


def read_record(path: Path, kind: type[Record]) -> Record | None:
    """The dataclass in a JSON file. A file that is missing or damaged holds none."""
    try:
        return kind(**json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return None
