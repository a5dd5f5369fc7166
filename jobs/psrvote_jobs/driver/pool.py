"""Handing jobs to dask's workers, and the one policy for those that fail.

A job that fails or loses its worker leaves its work undone, and nothing else. Whatever is undone at the end
of a round is handed out in the next, until several rounds in a row have achieved nothing.
"""

import errno
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, as_completed

from psrvote.errors import Damaged, PsrvoteError, UsageError
from psrvote.kernels.internals import fall_back_to
from psrvote_jobs.clusters.base import Cluster, dashboard_directions
from psrvote_jobs.console import Meter, say
from psrvote_jobs.dashboard import showing
from psrvote_jobs.faults import in_one_line
from psrvote_jobs.internals import submit_queued
from psrvote_jobs.status import Status
from psrvote_jobs.workers.watch import COMPILING_TOPIC, PROGRESS_TOPIC

_IDLE_ROUNDS = 3
_JOBS_AHEAD, _MOST_AHEAD = 20, 2000
_COMPILING = "Compiling code on its first use on this kind of machine, which takes up to a minute"
_TICK_S = 0.2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

Report = Callable[[], tuple[int, int, str]]


class JobsFailed(PsrvoteError):
    pass


def rounds(achieved: Callable[[], int]) -> Iterator[int]:
    """The numbers of the rounds, for as long as they are worth having."""
    idle = 0
    for number in count():
        before = achieved()
        yield number
        if (idle := 0 if achieved() > before else idle + 1) == _IDLE_ROUNDS:
            return


class Pool:
    def __init__(self, cluster: Cluster, client: Client, status: Status) -> None:
        self.status = status
        self.capacity = cluster.capacity

        self.progress: dict[str, int] = {}
        """For each job that reads files, by subject, how many candidates it has dealt with."""

        self.failure = ""
        """What became of the last job that failed."""

        self._cluster = cluster
        self._client = client
        self._numbers = count()
        self._finished = 0
        self._started: dict[Any, Future] = {}
        self._busy: list[Future] = []
        self._shown: list[Future] = []  # The dashboard's bars count only the tasks that someone holds.
        client.get_task_stream(count=1)  # It is recorded from now on, not only once a browser asks.
        tell_once = cache(partial(say, _COMPILING))
        client.subscribe_topic(COMPILING_TOPIC, lambda _: tell_once())
        client.subscribe_topic(PROGRESS_TOPIC, lambda event: self.progress.update([event[1]]))

    def map(self, name: str, function: Callable[[Any], Any], items: Iterable[Any], /) -> Iterator[Any]:
        """`function` of each item, in order. Raises `JobsFailed` if there is one for which it cannot be had."""
        undone: Iterable[tuple[int, Any]] = list(enumerate(items)) if isinstance(items, Sized) else enumerate(items)
        results: dict[int, Any] = {}
        for _ in rounds(results.__len__):
            failed, waiting = [], iter(undone)
            ahead = len(undone) if isinstance(undone, Sized) else 0
            for (number, item), result in self.round(name, partial(_of_numbered, function), waiting, ahead=ahead):
                if isinstance(result, BaseException):
                    failed.append((number, item))
                else:
                    results[number] = result
            if not failed:
                return (results.pop(number) for number in range(len(results)))
            undone = chain(failed, waiting)
        raise JobsFailed(self.failure)

    def start(self, name: str, function: Callable[[Any], Any], item: Any) -> None:
        """Ahead of the round that will have this item."""
        self._started[item] = self._submit(name, partial(function, item))
        self._busy.append(self._started[item])

    def if_idle(self, name: str, call: Callable[[], Any]) -> Callable[[], Any] | None:
        """Hand a short call to a worker that has nothing to do. What waits for it makes the call itself if need be."""
        if self._count_busy() >= len(self._cluster.workers):
            return None
        self._busy.append(future := self._submit(name, call))

        def wait() -> Any:
            try:
                return future.result(self._cluster.config.stall_seconds)
            except Exception:
                future.cancel()
                return call()

        return wait

    def round(
        self,
        name: str,
        function: Callable[[Any], Any],
        items: Iterable[Any],
        report: Report | None = None,
        ahead: int = 0,
    ) -> Iterator[tuple[Any, Any]]:
        """Each item with its result or exception, as they come. It ends early if job after job fails.

        `ahead` of the items are handed to dask at once, whose bars count only the tasks that it has been given.
        """
        meter, waiting, self._busy = Meter(self.status), iter(items), []
        done = as_completed(loop=self._client.loop, with_results=True, raise_errors=False)
        out: dict[Future, Any] = {}
        patience, failures, finished = _JOBS_AHEAD + 2 * self.capacity, 0, 0
        most = min(ahead or patience, _MOST_AHEAD)
        ticked, heard = 0.0, time.monotonic()
        try:
            while True:
                if failures >= patience:
                    self._client.cancel(list(out))
                    yield from ((item, JobsFailed(self.failure)) for item in out.values())
                    return
                for item in islice(waiting, most - len(out)):
                    started = self._started.pop(item, None) if self._started else None
                    out[future := started or self._submit(name, partial(function, item))] = item
                    done.add(future)
                if not out:
                    return
                if (now := time.monotonic()) - ticked > _TICK_S:
                    self.tend(len(out))
                    meter.show(*report() if report else (finished, finished + len(out), f"jobs done: {finished:,}"))
                    ticked = now
                if not done.has_ready():  # Waiting for one would leave the cluster untended.
                    time.sleep(min(0.002 + (now - heard) / 20, _TICK_S / 4))
                    continue
                (future, result), heard = next(done), now
                result = self._outcome(name, future, result)
                failures = failures + 1 if isinstance(result, BaseException) else 0
                finished += not failures
                yield out.pop(future), result
        finally:
            meter.close()
            self._started.clear()
            self.status.note = ""

    def _outcome(self, name: str, future: Future, result: Any) -> Any:
        """The result, or the exception. Raises one that no further round can get past."""
        if future.status == "cancelled":
            raise PsrvoteError("dask's scheduler has stopped; see logs/dask.log")
        if future.status != "error" or not isinstance(result, tuple):
            self._finished += 1
            self._shown.append(future) if name != "sift" and future.status == "finished" else future.release()
            return result
        future.release()
        error = result[1].with_traceback(result[2])
        if isinstance(error, UsageError | Damaged) or getattr(error, "errno", None) in _NO_ROOM:
            raise error
        if not (isinstance(error, KilledWorker) or in_one_line(error) or self.failure):
            say("".join(traceback.format_exception(error)).rstrip())
        self.failure = f"one {name} job {_explain(error)}"
        say(self.failure[0].upper() + self.failure[1:])
        return error

    def _submit(self, name: str, call: Callable[[], Any]) -> Future:
        job = partial(_run, call, self._cluster.folder.compiled)
        return submit_queued(self._client, (name, next(self._numbers)), job)

    def _count_busy(self) -> int:
        """The jobs outside any round."""
        self._busy = [future for future in self._busy if not future.done()]
        return len(self._busy)

    def tend(self, jobs: int) -> None:
        """Keep workers for those outside any round, and for so many more."""
        # Letting go of a result that died with its worker keeps dask from making it again.
        self._shown = [future for future in self._shown if future.status == "finished"]
        note = self._cluster.tend(jobs + self._count_busy(), self._finished)
        if note and not self.status.note:
            say(note[0].upper() + note[1:])
        self.status.note = note
        self.status.workers = len(self._cluster.workers)


@contextmanager
def pool_on(cluster: Cluster, jobs: int, status: Status) -> Iterator[Pool]:
    say(cluster.describe(jobs))
    with cluster.connected(jobs) as client:
        status.dashboard = dashboard_directions(client)
        for line in status.dashboard.splitlines():
            say(line)
        with showing(cluster.folder.path.name, status):
            yield Pool(cluster, client, status)


def _of_numbered(function: Callable[[Any], Any], numbered: tuple[int, Any]) -> Any:
    return function(numbered[1])


def _run(call: Callable[[], Any], spare_cache: Path) -> Any:
    fall_back_to(spare_cache)
    return call()


def _explain(error: BaseException) -> str:
    if isinstance(error, KilledWorker):
        return "lost its worker; if that goes on, workers need more memory or walltime"
    return f"failed: {in_one_line(error) or repr(error)}"
