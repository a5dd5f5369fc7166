"""The lock by which processes take turns at a file or a run, on one node or on several."""

import errno
import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

# A POSIX lock belongs to a whole process, so its threads need one of their own. Only the thread that has that
# opens the file, since closing any descriptor of it would drop the process's lock.
_thread_locks: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_thread_locks.clear)  # Nobody in the child would release them.


class Busy(Exception):
    """Someone else holds the lock."""


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold the lock of this name. Gives False on a file system that has no locks, as Lustre may be mounted.

    It is a POSIX lock, which GPFS and NFS share between nodes, and which ends with its holder's process.
    Its file is there only while it is held. Raises `Busy` if told not to `wait`.
    """
    among_threads = _thread_locks.setdefault(os.path.realpath(path), threading.Lock())
    if not among_threads.acquire(wait):
        raise Busy(path)
    try:
        while True:
            with path.open("a") as file:
                with suppress(OSError):  # Teammates need it too. It may be one of theirs.
                    os.fchmod(file.fileno(), 0o666)
                is_locked = _take(file, wait)
                if not _is_at(path, file):
                    continue  # Its last holder removed it while we waited.
                try:
                    yield is_locked
                    return
                finally:
                    with suppress(OSError):
                        path.unlink()
    finally:
        among_threads.release()


def _take(file: IO[str], wait: bool) -> bool:
    while True:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise Busy(file.name) from None
            if error.errno != errno.EDEADLK:
                return False
        time.sleep(0.02)  # The kernel sees a deadlock where one thread holds a lock and another waits for a second.


def _is_at(path: Path, file: IO[str]) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(file.fileno()))
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):  # The latter, if another node removed it.
            raise
        return False
