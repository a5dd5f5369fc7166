"""Files that are either whole or absent, whenever the writer dies."""

import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL = ".partial"

_SYNCED_AT_ONCE = 8


@contextmanager
def write_atomically(path: Path, sync: bool = True) -> Iterator[Path]:
    """A path to write to. What was written reaches the disk, and only then takes the name `path`.

    A file that is replaced passes on its mode and its group, so that it stays as private or as shared as it was.
    Without `sync`, it is whole or absent only as long as the machine stays up.
    """
    partial = path.with_name(f".{os.urandom(6).hex()}{PARTIAL}")
    try:
        yield partial
        if sync:
            sync_file(partial)
        with suppress(FileNotFoundError, PermissionError):
            shutil.copymode(path, partial)
            os.chown(partial, -1, path.stat().st_gid)
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def sync_file(path: str | Path) -> None:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        os.fsync(file.fileno())


def sync_files(paths: Iterable[Path]) -> None:
    """Several at once, since a disk serves all who wait for it with one flush."""
    with ThreadPoolExecutor(_SYNCED_AT_ONCE) as pool:
        list(pool.map(sync_file, paths))


def sync_folder(folder: Path) -> None:
    """Make a file's new name last through a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
