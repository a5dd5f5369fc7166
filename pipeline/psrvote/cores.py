"""Work shared among this machine's cores, outside a run."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

from loky import ProcessPoolExecutor, cpu_count

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKER_ENVIRONMENT = {
    # By default, each large file's buffer is given back to the kernel, and the next is paged in anew.
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    # Otherwise each thread that reads ahead would keep that much for itself.
    "MALLOC_ARENA_MAX": "1",
    # Each worker has one core.
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
    # A user's own `signal.py`, in the folder where they work, must not be imported.
    "PYTHONSAFEPATH": "1",
}

_THREADS = 2  # The GIL leaves little for more.

START_S = 0.6
"""About how long another process takes to start."""


def on_cores(function: Callable[[Item], Result], items: Iterable[Item], workers: int | None) -> Iterator[Result]:
    """Like `map`, in order, in up to `workers` processes. None stands for one on each core.

    The first items are done here, and others start only once the work has proved long enough to repay that.
    """
    remaining, workers = iter(items), workers or cpu_count()
    spent_s = 0.0
    for number, item in enumerate(remaining):
        began = time.perf_counter()
        result = function(item)
        if number > 0:  # The first also loads compiled code.
            spent_s += time.perf_counter() - began
        yield result
        if workers > 1 and spent_s > START_S:
            yield from _in_processes(function, remaining, workers)


def _die_with(parent: int) -> None:
    """End this process soon after its parent, which may be killed with no chance to do so."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _in_processes(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """Like `map`, in a pool of processes. Only a few items are taken ahead, so that memory stays small."""
    # Unlike the standard library's, these processes do not run the user's script again.
    pool = ProcessPoolExecutor(workers, env=WORKER_ENVIRONMENT, initializer=_die_with, initargs=(os.getpid(),))
    finished = False
    try:
        yield from _in_order(pool, function, items, 2 * workers)
        finished = True
    finally:
        pool.shutdown(kill_workers=not finished)


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, for work that Arrow, numpy or a codec does without the GIL."""
    with ThreadPoolExecutor(_THREADS) as pool:
        yield from _in_order(pool, function, items, _THREADS)


def _in_order(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    begun: deque[Future[Result]] = deque()
    for item in items:
        begun.append(pool.submit(function, item))
        if len(begun) > ahead:
            yield begun.popleft().result()
    while begun:
        yield begun.popleft().result()
