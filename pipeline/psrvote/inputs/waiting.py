"""Getting on with a file system that is slow, or that fails now and then."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 48  # Enough to hide 5 ms for each open behind 0.1 ms of scoring.
_BYTES_AHEAD = 128 << 20
_SLOW_CALL_S = 2e-4
_SLOW_CALLS_IN_A_ROW = 4
_FIRST_STRETCH = 1000
_PAUSES_S = (0.1, 0.9, None)  # After each try; none follows the last.
_MAX_STALLS = 3


def overlapped(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    size: Callable[[Item], int] = lambda _: 0,
    timeout_s: float | None = None,
) -> Iterator[tuple[Item, Result | OSError]]:
    """Each item in order, with what `function` returned for it or the `OSError` that it raised.

    Calls are made one by one while they are quick, since threads would only fight for the GIL. Once they
    spend their time waiting, threads make them ahead of need, for a stretch that doubles each time. Only
    threads can be given up on, so with a timeout they are used throughout.
    """
    remaining, call = iter(items), partial(Patience().call, function)
    if timeout_s is not None:
        yield from _in_threads(call, remaining, size, timeout_s)
        return
    slow_calls, stretch = 0, _FIRST_STRETCH
    for item in remaining:
        # Reading the CPU clock is a system call, so it is done only after a slow call.
        began, cpu_before = time.perf_counter(), time.thread_time() if slow_calls else 0
        result = call(item)
        wall = time.perf_counter() - began
        waited = wall > _SLOW_CALL_S and (not slow_calls or wall > 2 * (time.thread_time() - cpu_before))
        yield item, result
        slow_calls = slow_calls + 1 if waited else 0
        if slow_calls == _SLOW_CALLS_IN_A_ROW:
            yield from _in_threads(call, islice(remaining, stretch), size, None)
            slow_calls, stretch = 0, 2 * stretch


def _in_threads(
    function: Callable[[Item], Result], items: Iterator[Item], size: Callable[[Item], int], timeout_s: float | None
) -> Iterator[tuple[Item, Result | OSError]]:
    pool = ThreadPoolExecutor(_THREADS)
    ahead: deque[tuple[Item, Future[Result]]] = deque()
    bytes_ahead = stalls = 0
    try:
        while stalls < _MAX_STALLS:
            while len(ahead) < 2 * _THREADS and bytes_ahead < _BYTES_AHEAD:
                if (upcoming := next(items, None)) is None:
                    break
                ahead.append((upcoming, pool.submit(function, upcoming)))
                bytes_ahead += size(upcoming)
            if not ahead:
                return
            item, future = ahead.popleft()
            bytes_ahead -= size(item)
            try:
                yield item, future.result(timeout_s)
                stalls = 0
            except TimeoutError:
                yield item, TimeoutError(f"no answer from the file system in {timeout_s:g} s")
                stalls += 1
        gone = TimeoutError("not tried, for the file system had stopped answering")
        yield from ((item, gone) for item in (*(item for item, _ in ahead), *items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Patience:
    """Tries again after an I/O error. It stops pausing once pauses have not helped, as with a lost disk."""

    def __init__(self) -> None:
        self._gave_up = False

    def call(self, function: Callable[[Item], Result], item: Item) -> Result | OSError:
        for pause in _PAUSES_S:
            try:
                return function(item)
            except OSError as error:
                failure = error
                self._wait(pause)
        return failure

    def stream(self, begin: Callable[[], Iterator[Item]]) -> Iterator[Item | OSError]:
        """The items of a stream that can be begun again. An error that stays is the last item."""
        delivered = 0
        for pause in _PAUSES_S:
            try:
                for item in islice(begin(), delivered, None):
                    delivered += 1
                    yield item
                return
            except OSError as error:
                failure = error
                self._wait(pause)
        yield failure

    def _wait(self, pause: float | None) -> None:
        if pause is None:
            self._gave_up = True
        elif not self._gave_up:
            time.sleep(pause)
