"""Stopping cleanly when told to, or when the driver's own job is about to run out of time."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from psrvote_jobs.clusters.commands import SlurmError, slurm
from psrvote_jobs.clusters.config import seconds_in

_MARGIN_S = 120
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)


class Stopped(BaseException):
    """Like `KeyboardInterrupt`, it passes through code that catches errors."""


class OutOfTime(Stopped):
    pass


@contextmanager
def stoppable(mind_walltime: bool) -> Iterator[None]:
    """Turn signals into `Stopped`, once. A second one kills, in case the clean way hangs."""
    before = {number: signal.getsignal(number) for number in _SIGNALS}

    def stop(number: int, _: FrameType | None) -> None:
        signal.alarm(0)
        signal.signal(number, signal.SIG_DFL)
        if number == signal.SIGALRM:
            raise OutOfTime("its job is near its time limit")
        raise Stopped(f"it was stopped by {signal.Signals(number).name}")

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


def _seconds_left() -> int | None:
    with suppress(SlurmError, KeyError):
        return seconds_in(slurm("squeue", "--noheader", "--jobs", os.environ["SLURM_JOB_ID"], "--format=%L"))
    return None


def was_requeued(job: str | None) -> bool:
    """Whether this is a later life of the SLURM job `job`."""
    return job is not None and job == os.environ.get("SLURM_JOB_ID") and "SLURM_RESTART_COUNT" in os.environ


def requeue() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # SLURM ends this life at once.
    slurm("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
