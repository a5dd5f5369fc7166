"""Work shared among this machine's cores, outside a run."""

import multiprocessing
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

START_S = 0.6
"""About how long another process takes to start."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_cores(function: Callable[[Item], Result], items: Iterable[Item], workers: int | None) -> Iterator[Result]:
    """Like `map`, in order, in up to `workers` processes. None stands for one on each core.

    The first items are done here, and others start only once the work has proved long enough to repay that.
    """
    remaining, workers = iter(items), workers or usable_cores()
    spent_s = 0.0
    for number, item in enumerate(remaining):
        began = time.perf_counter()
        result = function(item)
        spent_s += time.perf_counter() - began if number else 0  # The first also loads compiled code.
        yield result
        if workers > 1 and spent_s > START_S:
            yield from _in_processes(function, remaining, workers)


def _in_processes(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """Only a few items are taken ahead, so that memory stays small."""
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=_start_process)
    ahead: deque[Future[Result]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > 2 * workers:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_process() -> None:
    import numpy  # noqa: F401 (only libraries that are loaded can be limited)

    threadpool_limits(1)
