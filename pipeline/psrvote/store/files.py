"""The store's JSON files, and what is raised when any of its files is not as it should be."""

import json
from pathlib import Path
from typing import Any, TypeVar

from psrvote.atomic import write_atomically
from psrvote.errors import PsrvoteError

Record = TypeVar("Record")


class Damaged(PsrvoteError):
    """Something in the store is missing, or is not what its receipt says."""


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
