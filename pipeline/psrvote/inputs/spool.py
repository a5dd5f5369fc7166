"""A long sequence that waits on disk."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

Item = TypeVar("Item")

_CHUNK = 4096


class Spool(Generic[Item]):
    """Takes all of `items` at once, and gives them back once. It leaves no file behind."""

    def __init__(self, items: Iterable[Item], folder: Path | None = None, in_memory: int = 0) -> None:
        remaining = iter(items)
        self._first = list(islice(remaining, in_memory))
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed when it has been read)
        while chunk := list(islice(remaining, _CHUNK)):
            pickle.dump(chunk, self._file)
        pickle.dump([], self._file)

    def __iter__(self) -> Iterator[Item]:
        with self._file as file:
            first, self._first = self._first, []
            yield from first
            file.seek(0)
            while chunk := pickle.load(file):
                yield from chunk
