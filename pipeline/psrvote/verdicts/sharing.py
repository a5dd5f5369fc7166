"""A file that teammates change in turn."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(file_path: Path) -> Iterator[None]:
    """The lock's file is open to teammates while it is held, and gone afterwards."""
    path = file_path.with_name(f".{file_path.name}.lock")
    while True:
        with path.open("a") as file:
            with suppress(OSError):  # It may be a teammate's.
                os.fchmod(file.fileno(), 0o666)
            with suppress(OSError):  # Lustre may be mounted without locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            if _is_at(path, file.fileno()):  # Or else its holder has removed it meanwhile.
                try:
                    yield
                    return
                finally:
                    with suppress(OSError):
                        path.unlink()


def _is_at(path: Path, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


def sync_folder(folder: Path) -> None:
    """Make a file's new name last through a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
