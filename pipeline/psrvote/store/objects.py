"""A block's arrays: a zarr group in one zip file, so that it takes one inode and appears all at once.

zarr reads a chunk that is missing as zeros, which would be "no votes". So the checksum in a receipt covers
the name, size and CRC of every member, and zip checks each member against its CRC as it is read.
"""

import errno
import hashlib
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.buffer import cpu
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore, ZipStore

from psrvote.atomic import write_atomically
from psrvote.store.files import Damaged
from psrvote.store.records import Place

Array = NDArray[Any]

_COMPRESSED = {"paths", "sources", "facts", "rejected_paths", "rejected_reasons"}
"""The rest are measurements, whose noise does not compress."""

_PANELS_IN_A_CHUNK = 128
_ZIP_FAULTS = (zipfile.BadZipFile, EOFError, UnicodeDecodeError, NotImplementedError)


def write(place: Place, arrays: Mapping[str, Array], columns: Mapping[str, Sequence[str]] | None = None) -> str:
    """Store the arrays and return their checksum. `columns` labels those that are tables."""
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

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._unchecked = set(archive.namelist())

    def read(self, name: str) -> Array:
        members = [member for member in self._archive.namelist() if member.startswith(f"{name}/")]
        return np.asarray(self._array(name, members)[...])

    def panels(self, rows: Array) -> Array:
        """Some of the panels, for which only their chunks are read."""
        chunks = [f"panels/c/{chunk}/0/0/0" for chunk in np.unique(rows // _PANELS_IN_A_CHUNK)]
        return np.asarray(self._array("panels", ["panels/zarr.json", *chunks]).oindex[rows])

    def text(self, name: str, rows: Array | slice = slice(None)) -> list[bytes]:
        array = self.read(name)
        joined = array.tobytes()
        if isinstance(rows, slice):
            return joined.split(b"\0")[:-1][rows]
        ends = np.append(-1, np.flatnonzero(array == 0))
        return [
            joined[start + 1 : end] for start, end in zip(ends[rows].tolist(), ends[rows + 1].tolist(), strict=True)
        ]

    def verify(self) -> None:
        """Check every byte that has not been checked by reading it."""
        for member in self._unchecked:
            self._archive.read(member)

    def _array(self, name: str, members: list[str]) -> Any:
        """zarr gets the members from the file that was checked, not from whatever has its name by now."""
        self._unchecked.difference_update(members)
        store = MemoryStore({member: cpu.Buffer.from_bytes(self._archive.read(member)) for member in members})
        return zarr.open_array(store, path=name, zarr_format=3)


@contextmanager
def opened(place: Place, checksum: str) -> Iterator[Stored]:
    """Raises `Damaged` if the object is missing, is another, or turns out to be corrupt."""
    damaged = Damaged(f"{place.object} is missing or damaged; repeat the run's command to mend it")
    try:
        with zipfile.ZipFile(place.object) as archive:
            if _checksum(archive) != checksum:
                raise damaged
            yield Stored(archive)
    except _ZIP_FAULTS as error:
        raise damaged from error
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EINVAL):  # The second is a seek to a damaged offset.
            raise damaged from error
        raise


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
