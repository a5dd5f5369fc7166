"""A block's arrays: a zarr group in one zip file, so that it takes one inode and appears all at once.

zarr reads a chunk that is missing as zeros, which would be "no votes". So the checksum in a receipt covers
the name, size and CRC of every member, and zip checks each member against its CRC as it is read.
"""

import hashlib
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import ZstdCodec
from zarr.storage import ZipStore

from psrvote.store.files import Damaged, write_atomically
from psrvote.store.records import Place

Array = NDArray[Any]

_COMPRESSED = {"paths", "sources", "facts", "rejected_paths", "rejected_reasons"}
"""The rest are measurements, whose noise does not compress."""

_PANELS_IN_A_CHUNK = 128
_ZIP_FAULTS = (zipfile.BadZipFile, FileNotFoundError, EOFError, ValueError, NotImplementedError, RuntimeError)


def write(
    place: Place, arrays: Mapping[str, Array], columns: Mapping[str, Sequence[str]] | None = None
) -> str:
    """Store the arrays and return their checksum. `columns` labels those that are tables, for other readers."""
    with write_atomically(place.object) as partial:
        with ZipStore(partial, mode="w") as store:
            group = zarr.create_group(store)
            for name, array in arrays.items():
                rows = _PANELS_IN_A_CHUNK if name == "panels" else max(len(array), 1)
                group.create_array(
                    name,
                    shape=array.shape,
                    dtype=array.dtype,
                    chunks=(rows, *array.shape[1:]),
                    compressors=ZstdCodec(level=1) if name in _COMPRESSED else None,
                    attributes={"columns": list(columns[name])} if columns and name in columns else None,
                    config={"write_empty_chunks": True},
                )[...] = array
        with zipfile.ZipFile(partial) as archive:
            return _checksum(archive)


class Stored:
    """An object whose table of contents has been checked against its receipt."""

    def __init__(self, archive: zipfile.ZipFile, store: ZipStore) -> None:
        self._archive = archive
        self._store = store
        self._read: set[str] = set()

    def read(self, name: str) -> Array:
        self._read.add(name)
        return np.asarray(self._array(name)[...])

    def take(self, name: str, rows: Array) -> Array:
        """Some rows of an array, for which only their chunks are read."""
        return np.asarray(self._array(name).oindex[rows])

    def text(self, name: str) -> list[bytes]:
        return self.read(name).tobytes().split(b"\0")[:-1]

    def verify(self) -> None:
        """Check every byte that has not been checked by reading it."""
        for member in self._archive.namelist():
            if member.partition("/")[0] not in self._read:
                self._archive.read(member)

    def _array(self, name: str) -> Any:
        return zarr.open_array(self._store, path=name, mode="r", zarr_format=3)


@contextmanager
def opened(place: Place, checksum: str) -> Iterator[Stored]:
    """Raises `Damaged` if the object is missing, is another, or turns out to be corrupt."""
    damaged = Damaged(f"{place.object} is missing or damaged; repeat the run's command to mend it")
    try:
        with zipfile.ZipFile(place.object) as archive:
            if _checksum(archive) != checksum:
                raise damaged
            with ZipStore(place.object, mode="r") as store:
                yield Stored(archive, store)
    except _ZIP_FAULTS as error:
        raise damaged from error


def is_intact(place: Place, checksum: str) -> bool:
    try:
        with opened(place, checksum) as stored:
            stored.verify()
    except Damaged:
        return False
    return True


def as_text(texts: Sequence[str]) -> Array:
    """Strings as bytes, each ended by NUL. Unlike zarr's strings, this holds a path that is not UTF-8."""
    return np.frombuffer(os.fsencode("\0".join([*texts, ""])), np.uint8)


def _checksum(archive: zipfile.ZipFile) -> str:
    members = sorted(
        (each.filename, each.file_size, each.compress_size, each.compress_type, each.flag_bits, each.CRC)
        for each in archive.infolist()
    )
    return hashlib.sha256(repr(members).encode()).hexdigest()[:20]
