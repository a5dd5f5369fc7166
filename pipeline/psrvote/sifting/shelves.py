"""The files in which sifting's steps hand on their results. Each is named by all that it depends on.

So a task whose inputs are as they were is not done again, and a night's new files cost only the tasks that they touch.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from psrvote.arrays import Integers
from psrvote.atomic import write_atomically
from psrvote.errors import Damaged
from psrvote.job import Workers
from psrvote.sifting.detections import Records
from psrvote.store.chunk_files import read_checked, write_checked

Arrays = dict[str, NDArray[Any]]

SHELF = np.dtype([("key", "i4"), ("file", "i4"), ("start", "i4"), ("count", "i4"), ("digest", "u8")])
"""The records of one key in one file, which a later task reads without the rest."""


class Spoilt(Damaged):
    """One of these files is damaged. All of them can be made again."""


@dataclass(frozen=True)
class Shelves:
    """Records in many files, by key."""

    paths: Sequence[Path]
    dtype: np.dtype

    index: Records
    """Of `SHELF`, in order of key."""

    @classmethod
    def of(cls, paths: Sequence[Path], dtype: np.dtype, indexes: Sequence[Records]) -> "Shelves":
        index = np.concatenate([np.zeros(0, SHELF), *indexes])
        index["file"] = np.repeat(np.arange(len(paths)), list(map(len, indexes)))
        return cls(paths, dtype, index.take(np.argsort(index["key"], kind="stable")))

    def in_batches(self, most: int) -> list[Integers]:
        """The keys, with up to `most` records to a batch. Ranges are only ever halved, so new keys move few others."""
        keys, which = np.unique(self.index["key"], return_inverse=True)
        counts = np.bincount(which, self.index["count"])

        def halved(start: int, stop: int) -> list[Integers]:
            if stop - start == 1 or counts[start:stop].sum() <= most:
                return [keys[start:stop]]
            bit = int(keys[start] ^ keys[stop - 1]).bit_length() - 1
            middle = int(np.searchsorted(keys, keys[stop - 1] >> bit << bit))
            return halved(start, middle) + halved(middle, stop)

        return halved(0, len(keys)) if len(keys) else []

    def with_keys(self, keys: Integers) -> "Shelves":
        """Only those of some keys, which are in order."""
        starts, stops = (np.searchsorted(self._keys, keys, side) for side in ("left", "right"))
        counts = stops - starts
        index = self.index.take(np.arange(counts.sum()) + np.repeat(stops - np.cumsum(counts), counts))
        files, index["file"] = np.unique(index["file"], return_inverse=True)
        return Shelves([self.paths[file] for file in files], self.dtype, index)

    @property
    def digest(self) -> bytes:
        return self.index["digest"].tobytes()

    def read(self) -> Records:
        """All of the records, in the order of the index."""
        records, size = np.empty(self.index["count"].sum(), self.dtype), self.dtype.itemsize
        room, ends = records.view(np.uint8).data, np.cumsum(self.index["count"]) * size
        for number, path in enumerate(self.paths):
            here = self.index["file"] == number
            with suppress(FileNotFoundError), path.with_suffix(".rows").open("rb", buffering=0) as file:
                for (_, _, start, count, _), end in zip(self.index[here].tolist(), ends[here].tolist(), strict=True):
                    file.seek(start * size)
                    file.readinto(room[end - count * size : end])
        if _digests(records, ends // size) != self.index["digest"].tolist():
            raise Spoilt(self.paths[0].parent)
        return records

    @cached_property
    def _keys(self) -> Integers:
        return self.index["key"].astype(np.int64)


def shelve(path: Path, records: Records, keys: Integers) -> Records:
    """Write records beside a task's result, and return their index."""
    order = np.argsort(keys, kind="stable")
    records, (distinct, starts, counts) = records.take(order), np.unique(keys[order], True, return_counts=True)
    index = np.zeros(len(distinct), SHELF)
    index["key"], index["start"], index["count"] = distinct, starts, counts
    index["digest"] = _digests(records, starts + counts)
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path.with_suffix(".rows"), sync=False) as partial_file:
        partial_file.write_bytes(records.view(np.uint8).data)
    return index


def _digests(records: Records, ends: Integers) -> list[int]:
    data, size = records.view(np.uint8).data, records.dtype.itemsize
    return [xxh3_64_intdigest(data[start * size : end * size]) for start, end in pairwise([0, *ends.tolist()])]


@dataclass(frozen=True)
class Steps:
    """Runs the tasks of a step whose results are not in the folder yet."""

    folder: Path
    workers: Workers

    shared: bytes
    """What every result depends on."""

    def run(self, name: str, work: Callable[..., None], tasks: Sequence[tuple[bytes, tuple[Any, ...]]]) -> list[Path]:
        """Each task is what its result depends on, and the arguments that `work` takes after the result's path."""
        paths = [self.folder / f"{name}-{xxh3_128_hexdigest(self.shared + about)}.part" for about, _ in tasks]
        wanted = {path.stem for path in paths}
        for earlier in self.folder.glob(f"{name}-*"):
            if earlier.stem not in wanted:
                earlier.unlink()
        undone = [(path, *task[1]) for path, task in zip(paths, tasks, strict=True) if not path.exists()]
        if undone:
            self.workers.map("sift", partial(_attempt, work), undone)
        return paths


def _attempt(work: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    with suppress(Spoilt):  # The driver will miss the result, and begin again.
        work(*arguments)


def keep(path: Path, **arrays: Any) -> None:
    np.savez(stream := io.BytesIO(), **arrays)
    write_checked(path, stream.getvalue(), sync=False)


def kept(paths: Sequence[Path]) -> Iterator[Arrays]:
    for path in paths:
        try:
            yield dict(np.load(io.BytesIO(read_checked(path))))
        except Damaged:
            raise Spoilt(path) from None
