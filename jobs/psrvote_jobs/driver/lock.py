"""One driver to a run."""

import shutil
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from psrvote.errors import PsrvoteError
from psrvote.locking import Busy, locked
from psrvote.store.folder import RunFolder
from psrvote.store.record import read_json, write_json
from psrvote_jobs.clusters.cleanup import cancel_jobs
from psrvote_jobs.faults import in_one_line
from psrvote_jobs.status import BEAT_S, SILENCE_S, Status


@contextmanager
def driving(folder: RunFolder) -> Iterator[Status]:
    """Hold the run, clear up after its last driver, and keep this one's status on disk.

    Some cluster file systems lock only within a node, or not at all, so a driver elsewhere is also recognised by
    its heartbeat.
    """
    with ExitStack() as held:
        try:
            is_locked = held.enter_context(locked(folder.lock, wait=False))
        except Busy:
            raise refusal(folder) from None
        last = read_json(folder.status, Status)
        if last and not (is_locked and last.host == socket.gethostname()) and _is_beating(folder, last):
            raise refusal(folder)
        if last and last.state == "running" and last.worker_jobs and shutil.which("scancel"):
            cancel_jobs(last.worker_jobs)
        folder.sweep()
        status, stop = Status(), threading.Event()
        write_json(folder.status, status)
        heart = threading.Thread(target=_beat, args=(folder, status, stop), daemon=True)
        heart.start()
        try:
            yield status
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


def refusal(folder: RunFolder) -> PsrvoteError:
    other = read_json(folder.status, Status)
    who = f" (process {other.pid} on {other.host})" if other else ""
    return PsrvoteError(f"{folder.path}: another psrvote is already running here{who}; wait for it or stop it")
