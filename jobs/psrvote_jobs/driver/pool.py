"""Handing a job's tasks to dask's workers."""

import errno
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import count, islice
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, as_completed

from psrvote.errors import Damaged, PsrvoteError, UsageError
from psrvote.job import Job, TaskFailed, Workers
from psrvote.kernels.internals import fall_back_to
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.console import Meter, say
from psrvote_jobs.dashboard import showing
from psrvote_jobs.dashboard.address import Address
from psrvote_jobs.driver.stopping import OutOfTime
from psrvote_jobs.faults import in_one_line
from psrvote_jobs.internals import submit_queued
from psrvote_jobs.status import Status
from psrvote_jobs.workers.watch import COMPILING_TOPIC, PROGRESS_TOPIC

_TASKS_AHEAD, _MOST_AHEAD = 20, 2000
_COMPILING = "Compiling code on its first use on this kind of machine, which takes up to a minute"
_TICK_S = 0.2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class Pool(Workers):
    """A task that fails or loses its worker is told to its job, unless no further round could get past the cause."""

    def __init__(self, cluster: Cluster, client: Client, status: Status) -> None:
        super().__init__(cluster.capacity)
        self.status = status

        self.progress: dict[str, int] = {}
        """For each task that reads files, by subject, how many candidates it has dealt with."""

        self.rehearsal: Callable[[], None] | None = None
        """What a spare core can compile, should the workers turn out to be compiling."""

        self._cluster = cluster
        self._client = client
        self._is_compiling = threading.Event()
        self._numbers = count()
        self._finished = 0
        self._has_told_a_failure = False
        self._started: dict[Any, Future] = {}
        self._busy: list[Future] = []
        self._shown: list[Future] = []  # The dashboard's bars count only the tasks that someone holds.
        client.get_task_stream(count=1)  # It is recorded from now on, not only once a browser asks.
        self._help_once = cache(self._help_to_compile)
        client.subscribe_topic(COMPILING_TOPIC, lambda _: self._is_compiling.set())
        client.subscribe_topic(PROGRESS_TOPIC, lambda event: self.progress.update([event[1]]))

    def hand_out(self, job: Job, tasks: Iterable[Any]) -> None:
        """One round. It ends early if task after task fails."""
        patience = _TASKS_AHEAD + 2 * self.capacity
        # dask's bars count only the tasks that it has been given, so it gets all of them if it can.
        ahead = len(tasks) if isinstance(tasks, Sized) else job.ahead or patience
        waiting, self._busy = iter(tasks), []
        out: dict[Future, Any] = {}
        ended = as_completed(loop=self._client.loop, with_results=True, raise_errors=False)
        meter, ticked, heard = Meter(self.status), 0.0, time.monotonic()
        finished = failures_in_a_row = 0
        try:
            while failures_in_a_row < patience:
                for task in islice(waiting, min(ahead, _MOST_AHEAD) - len(out)):
                    started = self._started.pop(task, None) if self._started else None
                    future = started or self._submit(job.name, partial(job.work, task))
                    out[future] = task
                    ended.add(future)
                if not out:
                    self._note_progress(job, finished, 0)
                    return
                now = time.monotonic()
                if now - ticked > _TICK_S:
                    self.tend(len(out))
                    meter.show(*self._note_progress(job, finished, len(out)))
                    ticked = now
                if not ended.has_ready():  # Waiting for one would leave the cluster untended.
                    time.sleep(min(0.002 + (now - heard) / 20, _TICK_S / 4))
                    continue
                future, result = next(ended)
                heard = now
                if failure := self._failure(job.name, future, result):
                    failures_in_a_row += 1
                    job.failed(out.pop(future), failure)
                else:
                    failures_in_a_row, finished = 0, finished + 1
                    job.succeeded(out.pop(future), result)
            assert job.failure
            self._client.cancel(list(out))
            for task in out.values():
                job.failed(task, job.failure)
        finally:
            meter.close()
            self._started.clear()
            self.status.note = ""

    def start(self, name: str, function: Callable[[Any], Any], item: Any) -> None:
        """Begin a task ahead of the round that will have it."""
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

    def _note_progress(self, job: Job, finished: int, waiting: int) -> tuple[int, int, str]:
        done, total, words = job.progress() or (finished, finished + waiting, f"{job.name} jobs done: {finished:,}")
        self.status.share_done, self.status.headway = done / max(total, 1), words
        return done, total, words

    def _failure(self, name: str, future: Future, result: Any) -> TaskFailed | None:
        """What became of a task, if it failed. Raises an error that no further round can get past."""
        if future.status == "cancelled":
            raise PsrvoteError("dask's scheduler has stopped; see logs/dask.log")
        if future.status != "error" or not isinstance(result, tuple):
            self._finished += 1
            if name != "sift" and future.status == "finished":
                self._shown.append(future)
            else:
                future.release()
            return None
        future.release()
        error = result[1].with_traceback(result[2])
        if isinstance(error, UsageError | Damaged) or getattr(error, "errno", None) in _NO_ROOM:
            raise error
        if not (isinstance(error, KilledWorker) or in_one_line(error) or self._has_told_a_failure):
            say("".join(traceback.format_exception(error)).rstrip())
        self._has_told_a_failure = True
        say(f"One {name} job {_explain(error)}")
        return TaskFailed(f"one {name} job {_explain(error)}")

    def _submit(self, name: str, call: Callable[[], Any]) -> Future:
        task = partial(_run, call, self._cluster.folder.compiled)
        return submit_queued(self._client, (name, next(self._numbers)), task)

    def _help_to_compile(self) -> None:
        say(_COMPILING)
        if self.rehearsal:
            self._cluster.on_a_spare_core(partial(_run, self.rehearsal, self._cluster.folder.compiled))

    def _count_busy(self) -> int:
        """How many tasks are under way outside any round."""
        self._busy = [future for future in self._busy if not future.done()]
        return len(self._busy)

    def tend(self, tasks: int) -> None:
        """Keep workers for the tasks outside any round, and for so many more."""
        # Letting go of a result that died with its worker keeps dask from making it again.
        self._shown = [future for future in self._shown if future.status == "finished"]
        if self._is_compiling.is_set():
            self._help_once()
        note = self._cluster.tend(tasks + self._count_busy(), self._finished)
        if note and not self.status.note:
            say(note[0].upper() + note[1:])
        self.status.note = note
        self.status.workers = len(self._cluster.workers)


@contextmanager
def pool_on(cluster: Cluster, tasks: int, status: Status, command: str = "run") -> Iterator[Pool]:
    """Workers, and the dashboard, which takes the end of this context for the end of the command."""
    say(cluster.describe(tasks))
    address = Address(cluster.folder, command, cluster.config.dashboard_port, cluster.config.dashboard_open)
    with (
        cluster.connected(tasks, address.wanted_port) as client,
        showing(cluster.folder.path.name, status, OutOfTime),
    ):
        address.publish(cluster.open_dashboard(address.token), status)
        yield Pool(cluster, client, status)
    address.forget()


class PoolOnDemand(Workers, ExitStack):
    """For a command with one job: it starts as many workers as the job has tasks, and none if it has none.

    They stay until the context ends, so that the dashboard learns of a failure that comes after the job.
    """

    def __init__(self, cluster: Cluster, status: Status, command: str) -> None:
        Workers.__init__(self, cluster.capacity)
        ExitStack.__init__(self)
        self._pool_for = lambda tasks: pool_on(cluster, tasks, status, command)

    def finish(self, job: Job) -> None:
        if tasks := len(list(job.undone())):
            self.enter_context(self._pool_for(tasks)).finish(job)


def _run(call: Callable[[], Any], spare_cache: Path) -> Any:
    fall_back_to(spare_cache)
    return call()


def _explain(error: BaseException) -> str:
    if isinstance(error, KilledWorker):
        return "lost its worker; if that goes on, workers need more memory or walltime"
    return f"failed: {in_one_line(error) or repr(error)}"
