"""Work that is shared out, and the one policy for what goes wrong with it.

A job asks what is undone, and hands that out as tasks. A task stores its own result, so it may run twice, and one
that fails or is killed merely stays undone. The next round has it again, as has the next command.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, tee
from typing import Any

from loky import cpu_count

from psrvote.cores import on_cores
from psrvote.errors import PsrvoteError

_IDLE_ROUNDS = 3


class TaskFailed(PsrvoteError):
    """A task raised an error, or lost its worker."""


class Job(ABC):
    name: str
    """What the dashboard calls its tasks."""

    work: Callable[[Any], Any]
    """Does one task, on a worker."""

    ahead = 0
    """How many tasks to send at once, if `undone` makes them as they are needed. By default, a few for each worker."""

    failure: TaskFailed | None = None
    """Why this round needs another, if it does."""

    _successes = 0

    @abstractmethod
    def undone(self) -> Iterable[Any]:
        """The tasks of the next round."""

    def try_again(self) -> None:  # noqa: B027
        """Called between two rounds."""

    def succeeded(self, task: Any, result: Any, /) -> None:
        self._successes += 1

    def failed(self, task: Any, failure: TaskFailed, /) -> None:
        self.failure = failure

    def achieved(self) -> int:
        """A number that grows for as long as further rounds are worth having."""
        return self._successes

    def progress(self) -> tuple[int, int, str] | None:
        """How much is done, of how much, and the same in words. By default, tasks are counted."""
        return None


class Workers:
    """The cores of this machine, or None for all of them. A run has a subclass, whose workers are dask's."""

    def __init__(self, capacity: int | None = 1) -> None:
        self.capacity = capacity or cpu_count()

    def finish(self, job: Job) -> None:
        """Hand out rounds of tasks until one has no failure. Raises `TaskFailed` if several achieve nothing."""
        idle_rounds = 0
        while True:
            before, tasks = job.achieved(), job.undone()
            job.failure = None
            self.hand_out(job, tasks)
            if job.failure is None:
                return
            idle_rounds = 0 if job.achieved() > before else idle_rounds + 1
            if idle_rounds == _IDLE_ROUNDS:
                raise job.failure
            job.try_again()

    def hand_out(self, job: Job, tasks: Iterable[Any]) -> None:
        """One round. The job hears what became of each task that was begun."""
        sent, remembered = tee(tasks)
        for result, task in zip(on_cores(job.work, sent, self.capacity), remembered, strict=True):
            job.succeeded(task, result)

    def map(self, name: str, function: Callable[[Any], Any], items: Iterable[Any], /) -> list[Any]:
        """`function` of each item, in order."""
        self.finish(mapping := _Mapping(name, function, items))
        return [mapping.results[number] for number in range(len(mapping.results))]


HERE = Workers()
"""This process alone."""


class _Mapping(Job):
    """Its results wait in memory. Items that come from a generator are made only as they are needed."""

    def __init__(self, name: str, function: Callable[[Any], Any], items: Iterable[Any]) -> None:
        self.name = name
        self.work = partial(_apply, function)
        self.results: dict[int, Any] = {}
        self._items = items
        self._waiting: Iterator[tuple[int, Any]] = enumerate(items)
        self._failed: list[tuple[int, Any]] = []

    def undone(self) -> Iterable[tuple[int, Any]]:
        if isinstance(self._items, list | tuple | range):
            return [task for task in enumerate(self._items) if task[0] not in self.results]
        self._waiting = chain(self._failed, self._waiting)
        self._failed = []
        return self._waiting

    def succeeded(self, task: tuple[int, Any], result: Any) -> None:
        super().succeeded(task, result)
        self.results[task[0]] = result

    def failed(self, task: tuple[int, Any], failure: TaskFailed) -> None:
        super().failed(task, failure)
        self._failed.append(task)


def _apply(function: Callable[[Any], Any], numbered: tuple[int, Any]) -> Any:
    return function(numbered[1])
