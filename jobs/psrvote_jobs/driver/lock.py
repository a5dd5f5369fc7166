"""One driver to a run."""

import errno
import fcntl
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psrvote.errors import PsrvoteError
from psrvote.store.folder import RunFolder
from psrvote.store.record import read_json, write_json
from psrvote_jobs.faults import in_one_line
from psrvote_jobs.status import BEAT_S, SILENCE_S, Status


@contextmanager
def driving(folder: RunFolder) -> Iterator[tuple[Status, Status | None]]:
    """Hold the run, and keep its status on disk. Gives this driver's status and the last driver's.

    The kernel drops a dead process's lock. Some cluster file systems lock only within a node, or not at all,
    so a driver elsewhere is also recognised by its heartbeat.
    """
    with folder.lock.open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise _refusal(folder) from None
            locked = False
        last = read_json(folder.status, Status)
        if last and not (locked and last.host == socket.gethostname()) and _is_beating(folder, last):
            raise _refusal(folder)
        status, stop = Status(), threading.Event()
        write_json(folder.status, status)
        heart = threading.Thread(target=_beat, args=(folder, status, stop), daemon=True)
        heart.start()
        try:
            yield status, last
        except BaseException as error:
            status.state, status.note = "incomplete", in_one_line(error) or str(error)
            raise
        finally:
            stop.set()
            heart.join()


def _is_beating(folder: RunFolder, last: Status) -> bool:
    give_up = time.monotonic() + SILENCE_S
    while last.driver_lives() and time.monotonic() < give_up:
        time.sleep(BEAT_S / 4)
        if (now := read_json(folder.status, Status)) and now.beat != last.beat:
            return now.state == "running"
    return False


def _beat(folder: RunFolder, status: Status, stop: threading.Event) -> None:
    stopped = False
    while not stopped:
        stopped = stop.wait(BEAT_S)
        status.beat = time.time()
        with suppress(OSError):  # A full disk is for the jobs to report.
            write_json(folder.status, status)


def _refusal(folder: RunFolder) -> PsrvoteError:
    other = read_json(folder.status, Status)
    who = f" (process {other.pid} on {other.host})" if other else ""
    return PsrvoteError(f"{folder.path}: another psrvote is already running here{who}; wait for it or stop it")
