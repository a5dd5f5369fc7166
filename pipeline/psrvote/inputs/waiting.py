"""Getting on with a file system that is slow, or large."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

Helper = Callable[[Callable[[], Any]], Callable[[], Any] | None]
"""Gives a call to another process and returns what waits for its result, or None if no process is idle."""

_THREADS = 48  # Enough to hide 5 ms for each open behind 0.1 ms of scoring.
_BYTES_AHEAD = 128 << 20
_SLOW_CALL_S = 2e-4
_SLOW_CALLS_IN_A_ROW = 4
_FIRST_STRETCH = 1000


def overlapped(
    function: Callable[[Item], Result], items: Iterable[Item], size: Callable[[Item], int] = lambda _: 0
) -> Iterator[tuple[Item, Result]]:
    """Each item in order, with what `function` returned for it.

    Calls are made one by one while they are quick, since threads would only fight for the GIL. Once they
    spend their time waiting, threads make them ahead of need, for a stretch that doubles each time.
    """
    remaining = iter(items)
    slow_calls, stretch = 0, _FIRST_STRETCH
    for item in remaining:
        # Reading the CPU clock is a system call, so it is done only after a slow call.
        began = time.perf_counter()
        cpu_before = time.thread_time() if slow_calls else 0
        result = function(item)
        wall = time.perf_counter() - began
        waited = wall > _SLOW_CALL_S and (not slow_calls or wall > 2 * (time.thread_time() - cpu_before))
        yield item, result
        del result  # It may be a large file, and the next is about to be read.
        slow_calls = slow_calls + 1 if waited else 0
        if slow_calls == _SLOW_CALLS_IN_A_ROW:
            yield from _in_threads(function, islice(remaining, stretch), size)
            slow_calls, stretch = 0, 2 * stretch


def shared(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    helper: Helper,
    alone: Callable[[list[Item]], Iterable[Result]],
    alone_at_once: int,
) -> Iterator[tuple[Item, Result]]:
    """Each item in order with its result, from helpers while there are any, and otherwise from `alone`."""
    remaining = iter(items)
    ahead: deque[tuple[Item, Callable[[], Result]]] = deque()
    for item in remaining:
        while True:
            wait = helper(partial(function, item)) if len(ahead) < _THREADS else None
            if wait or not ahead:
                break
            oldest, wait_for_oldest = ahead.popleft()
            yield oldest, wait_for_oldest()
        if wait:
            ahead.append((item, wait))
        else:
            some = [item, *islice(remaining, alone_at_once - 1)]
            yield from zip(some, alone(some), strict=True)
    yield from ((item, wait()) for item, wait in ahead)


def _in_threads(
    function: Callable[[Item], Result], items: Iterator[Item], size: Callable[[Item], int]
) -> Iterator[tuple[Item, Result]]:
    """Each item in order with its result. No future is named, so that none keeps a large result alive."""
    pool = ThreadPoolExecutor(_THREADS)
    ahead: deque[tuple[Item, Future[Result]]] = deque()
    bytes_ahead = 0
    try:
        for item in items:
            while ahead and (len(ahead) == 2 * _THREADS or bytes_ahead + size(item) > _BYTES_AHEAD):
                bytes_ahead -= size(ahead[0][0])
                yield ahead[0][0], ahead.popleft()[1].result()
            ahead.append((item, pool.submit(function, item)))
            bytes_ahead += size(item)
        while ahead:
            yield ahead[0][0], ahead.popleft()[1].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
