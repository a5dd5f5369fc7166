"""Handing jobs to dask's workers and taking their outcomes, without ever waiting blindly."""

import errno
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

from dask.task_spec import Task
from distributed import Client, Future, KilledWorker, as_completed

from psrvote.errors import PsrvoteError, UsageError
from psrvote.kernel_cache import fall_back_to
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.console import Meter, say
from psrvote_jobs.status import Status
from psrvote_jobs.workers.job import Job
from psrvote_jobs.workers.watch import PROGRESS_TOPIC

_TRIES = 3
_TRIES_WITH_LOST_WORKERS = 6
_MAX_GIVEN_UP = 10
_JOBS_AHEAD = 50
_TICK_S = 0.2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class Pool:
    def __init__(self, cluster: Cluster, client: Client, status: Status) -> None:
        self.status = status
        self.progress: dict[str, int] = {}
        """For each job that reads files, by subject, how many candidates it has dealt with."""

        self.given_up: list[str] = []
        self._cluster = cluster
        self._client = client
        self._jobs: dict[Any, Job] = {}
        self._done = as_completed(loop=client.loop, with_results=True, raise_errors=False)
        self._numbers = count()
        self._finished = 0
        self._shown: list[Future] = []  # The dashboard's bars count only the tasks that someone holds.
        client.get_task_stream(count=1)  # It is recorded from now on, not only once a browser asks.
        client.subscribe_topic(PROGRESS_TOPIC, lambda event: self.progress.update([event[1]]))

    def submit(self, job: Job) -> None:
        key = (job.stage, next(self._numbers))
        # Marked as a producer, a task waits at the scheduler until a worker is free, however few there are.
        task = Task(key, _run, job, self._cluster.folder.compiled, _data_producer=True)
        future: Future = self._client.get({key: task}, key, sync=False, priority=job.priority)
        self._jobs[key] = job
        self._done.add(future)

    def outcomes(self, report: Callable[[], tuple[int, int, str]]) -> Iterator[tuple[Any, Any]]:
        """Each job with its result or exception, until none is left. `report` gives the progress to show."""
        meter, next_tick = Meter(self.status), 0.0
        try:
            while self._jobs:
                if time.monotonic() > next_tick:
                    self._tend()
                    meter.show(*report())
                    next_tick = time.monotonic() + _TICK_S
                with self._done.thread_condition:
                    if not self._done.thread_condition.wait_for(self._done.has_ready, _TICK_S):
                        continue
                future, result = next(self._done)
                if future.status == "error" and isinstance(result, tuple):
                    result = result[1].with_traceback(result[2])
                elif future.status == "cancelled":
                    raise PsrvoteError("dask's scheduler has stopped; see logs/dask.log")
                self._finished += not isinstance(result, BaseException)
                job = self._jobs.pop(future.key)
                if future.status == "finished" and not isinstance(job, _Call):
                    self._shown.append(future)
                else:
                    future.release()
                yield job, result
        finally:
            meter.close()
            self.status.note = ""

    def retry(self, job: Job, error: BaseException) -> None:
        """Submit a failed job again, or give it up, so that the rest of the run can go on."""
        if isinstance(error, UsageError) or (isinstance(error, OSError) and error.errno in _NO_ROOM):
            raise error
        lost = isinstance(error, KilledWorker)
        if job.failures + 1 < (_TRIES_WITH_LOST_WORKERS if lost else _TRIES):
            say(f"The {job.stage} job for {job.subject} {_explain(error)}; it is tried again")
            self.submit(replace(job, failures=job.failures + 1))
            return
        if not isinstance(error, KilledWorker | PsrvoteError | OSError):
            say("".join(traceback.format_exception(error)).rstrip())
        advice = f", {job.failures + 1} times; do workers need more memory or walltime?" if lost else ""
        self.given_up.append(f"the {job.stage} job for {job.subject} {_explain(error)}{advice}")
        if len(self.given_up) == _MAX_GIVEN_UP:
            raise PsrvoteError(f"{_MAX_GIVEN_UP} jobs have failed; the last: {self.given_up[-1]}")

    def results(self, jobs: Sequence[Job]) -> Iterator[tuple[Any, Any]]:
        """Each of some jobs that succeeds, with its result, as they finish."""
        done, waiting = 0, iter(jobs)
        # Not all at once, for each may carry a catalogue.
        for job in islice(waiting, _JOBS_AHEAD + 2 * self._cluster.capacity):
            self.submit(job)

        def report() -> tuple[int, int, str]:
            return done, len(jobs), f"{done:,} of {len(jobs):,} jobs done"

        for job, result in self.outcomes(report):
            if isinstance(result, BaseException):
                self.retry(job, result)
            else:
                done += 1
                if following := next(waiting, None):
                    self.submit(following)
                yield job, result

    def map(self, stage: str, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """`function` of each item, in order. Raises if there is one for which it cannot be had."""
        early, turn = {}, 0
        for job, result in self.results([_Call(stage, function, item, number) for number, item in enumerate(items)]):
            early[job.number] = result
            while turn in early:
                yield early.pop(turn)
                turn += 1
        if turn < len(items):
            raise PsrvoteError(self.given_up[-1])

    def abandon(self) -> None:
        """Forget the jobs that are still out, and that any were given up."""
        self._client.cancel(list(self._done.futures))
        self._done = as_completed(loop=self._client.loop, with_results=True, raise_errors=False)
        self._jobs.clear()
        self.given_up.clear()

    def _tend(self) -> None:
        # Letting go of a result that died with its worker keeps dask from making it again.
        self._shown = [future for future in self._shown if future.status == "finished"]
        note = self._cluster.tend(len(self._jobs), self._finished)
        if note and not self.status.note:
            say(note[0].upper() + note[1:])
        self.status.note = note
        self.status.workers = len(self._cluster.workers)


@dataclass(frozen=True)
class _Call(Job):
    name: str
    function: Callable[[Any], Any]
    item: Any
    number: int

    @property
    def stage(self) -> str:  # type: ignore[override]
        return self.name

    @property
    def subject(self) -> str:
        return getattr(self.item, "name", "the table")

    def run(self) -> Any:
        return self.function(self.item)


def _run(job: Job, spare_cache: Path) -> Any:
    fall_back_to(spare_cache)
    return job.run()


def _explain(error: BaseException) -> str:
    if isinstance(error, KilledWorker):
        return "lost its worker"
    return f"failed: {error}" if isinstance(error, PsrvoteError | OSError) else f"failed: {error!r}"
