"""On a worker: reading files under watch, since any file may hang or crash it."""

import faulthandler
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from distributed import get_worker

from psrvote.kernels.internals import telling_of_compilation

PROGRESS_TOPIC, COMPILING_TOPIC = "psrvote-progress", "psrvote-compiling"
_REPORT_EVERY_S = 0.5


class Watch:
    """A stall ends the worker, which dask replaces."""

    def __init__(self, subject: str, stall_s: float) -> None:
        self._subject = subject
        self._stall_s = stall_s
        self._count = 0
        self._reported = 0.0

    def advance(self, count: int = 0) -> None:
        """Note that `count` more candidates are done, and that the job is alive."""
        self._count += count
        if (now := time.monotonic()) - self._reported > min(_REPORT_EVERY_S, self._stall_s / 10):
            self._reported = now
            # Unlike a Python thread, this timer fires even if the stalled code holds the GIL.
            faulthandler.dump_traceback_later(self._stall_s, exit=True, file=sys.__stderr__ or 2)
            _tell_driver(PROGRESS_TOPIC, (self._subject, self._count))

    def rest(self) -> None:
        """Compiling, or storing a block, may take long, through no fault of any input."""
        faulthandler.cancel_dump_traceback_later()
        self._reported = 0.0


@contextmanager
def watching(subject: str, stall_s: float) -> Iterator[Watch]:
    watch = Watch(subject, stall_s)
    try:
        watch.advance()
        with (
            telling_of_compilation(lambda begins: watch.rest() if begins else watch.advance()),
            telling_of_compilation(partial(_tell_driver, COMPILING_TOPIC), or_loading=False),
        ):
            yield watch
    finally:
        watch.rest()


def _tell_driver(topic: str, news: object) -> None:
    with suppress(ValueError):  # Not on a worker.
        get_worker().log_event(topic, news)
