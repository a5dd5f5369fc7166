"""On a worker: reading and scoring files under watch, since any file may crash or hang it."""

import faulthandler
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from distributed import get_worker

from psrvote.inputs.isolation import Isolated
from psrvote.inputs.reading import Item, contents
from psrvote.inputs.scoring import Prepare, prepare
from psrvote.inputs.source import Source
from psrvote.kernel_cache import telling_of_compilation

PROGRESS_TOPIC = "psrvote-progress"
_REPORT_EVERY_S = 0.5


class Watch:
    """A first try runs at full speed, and a stall ends the worker, which dask replaces.

    A try that follows a lost worker is careful: files are scored in a child process and read with a timeout,
    so that the one at fault is found and the rest go through.
    """

    def __init__(self, subject: str, stall_s: float, careful: bool) -> None:
        self.isolated = Isolated(stall_s) if careful else None
        self.prepare: Prepare = self.isolated or prepare
        self._subject = subject
        self._timeout_s = stall_s if careful else None
        # When careful, all that is left to stall is an archive's stream.
        self._patience_s = max(600, 10 * stall_s) if careful else stall_s
        self._count = 0
        self._reported = 0.0

    def contents(self, sources: Iterable[tuple[int, Source]]) -> Iterator[Item]:
        for item in contents(sources, self._timeout_s):
            self.advance(0)
            yield item

    def advance(self, count: int) -> None:
        """Note that `count` more candidates are done, and that the job is alive."""
        self._count += count
        if (now := time.monotonic()) - self._reported > min(_REPORT_EVERY_S, self._patience_s / 10):
            self._reported = now
            # Unlike a Python thread, this timer fires even if the stalled code holds the GIL.
            faulthandler.dump_traceback_later(self._patience_s, exit=True, file=sys.__stderr__ or 2)
            with suppress(ValueError):  # Not on a worker.
                get_worker().log_event(PROGRESS_TOPIC, (self._subject, self._count))

    def rest(self) -> None:
        """Compiling, or storing a block, may take long, through no fault of any input."""
        faulthandler.cancel_dump_traceback_later()
        self._reported = 0.0


@contextmanager
def watching(subject: str, stall_s: float, careful: bool) -> Iterator[Watch]:
    watch = Watch(subject, stall_s, careful)
    try:
        watch.advance(0)
        with telling_of_compilation(lambda begins: watch.rest() if begins else watch.advance(0)):
            yield watch
    finally:
        watch.rest()
        if watch.isolated:
            watch.isolated.close()
