"""Stopping cleanly when told to, or when the driver's own job is about to run out of time."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import FrameType

from psrvote.errors import PsrvoteError
from psrvote.store.folder import RunFolder
from psrvote.store.record import read_json, write_json
from psrvote_jobs.clusters.commands import SlurmError, own_job, slurm
from psrvote_jobs.clusters.config import seconds_in
from psrvote_jobs.console import say
from psrvote_jobs.status import Status

_MAX_IDLE_LIVES = 3
_MARGIN_S = 120
_AGAIN_S = 0.01
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)


class Stopped(BaseException):
    """Like `KeyboardInterrupt`, it passes through code that catches errors."""


class OutOfTime(Stopped):
    pass


@contextmanager
def stoppable(folder: RunFolder, requeue: bool) -> Iterator[None]:
    """A signal ends the run in a line. With `requeue`, the job's time limit sends it back into the queue."""
    last = read_json(folder.status, Status)
    try:
        with _signals_raised(mind_walltime=requeue):
            yield
    except OutOfTime as stop:
        _requeue(folder, last, stop)
    except Stopped as stop:
        raise PsrvoteError(f"the run is incomplete: {stop}; the same command goes on from here") from None


@contextmanager
def _signals_raised(mind_walltime: bool) -> Iterator[None]:
    """Turn signals into `Stopped`, once. A second one kills, in case the clean way hangs."""
    before = {number: signal.getsignal(number) for number in _SIGNALS}
    raised: list[Stopped] = []

    def stop(number: int, _: FrameType | None) -> None:
        signal.alarm(0)
        signal.signal(number, signal.SIG_DFL)
        if number == signal.SIGALRM:
            raised.append(OutOfTime("its job is near its time limit"))
        else:
            raised.append(Stopped(f"it was stopped by {signal.Signals(number).name}"))
        raise raised[0]

    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised while it collects garbage or runs a finaliser."""
        if isinstance(lost.exc_value, Stopped):
            signal.signal(signal.SIGALRM, stop)
            signal.setitimer(signal.ITIMER_REAL, _AGAIN_S)
        else:
            tell_of_lost(lost)

    tell_of_lost, sys.unraisablehook = sys.unraisablehook, stop_again
    for number, handler in before.items():
        if handler is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, stop)
    try:
        if mind_walltime and (left := _seconds_left()):
            signal.alarm(max(1, left - min(_MARGIN_S, left // 4)))
        yield
    finally:
        signal.alarm(0)
        for number, handler in before.items():
            signal.signal(number, handler)
        sys.unraisablehook = tell_of_lost


def _seconds_left() -> int | None:
    with suppress(SlurmError):
        answer = slurm("squeue", "--noheader", "--jobs", job, "--format=left %L") if (job := own_job()) else ""
        return seconds_in(answer.rpartition("left ")[2].partition("\n")[0])
    return None


def was_requeued(job: str | None) -> bool:
    """Whether this is a later life of the SLURM job `job`."""
    return job is not None and job == os.environ.get("SLURM_JOB_ID") and "SLURM_RESTART_COUNT" in os.environ


def _requeue(folder: RunFolder, last: Status | None, stop: OutOfTime) -> None:
    status, idle = read_json(folder.status, Status) or Status(), 0
    if last and last.state == "requeued" and (last.stage, last.blocks_done) == (status.stage, status.blocks_done):
        idle = last.idle_lives + 1
    if idle >= _MAX_IDLE_LIVES:
        raise PsrvoteError(
            f"the run is incomplete: the driver's job ran out of time in the {status.stage} stage "
            f"{idle + 1} times with nothing more done; submit it with a longer --time"
        ) from None
    write_json(folder.status, replace(status, state="requeued", note="", idle_lives=idle))
    say(f"Stopping, since {stop}; the job is requeued and goes on from here")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # SLURM ends this life at once.
    try:
        slurm("scontrol", "requeue", str(own_job()))
    except SlurmError as error:
        write_json(folder.status, status)
        raise PsrvoteError(f"the run is incomplete, and SLURM will not requeue it ({error}); submit it again") from None
    sys.exit(1)
