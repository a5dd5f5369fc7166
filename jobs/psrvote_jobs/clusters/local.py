"""Workers on this machine."""

import logging
import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster

from psrvote.errors import PsrvoteError
from psrvote_jobs.clusters.base import LOOPBACK, Cluster, tail_of
from psrvote_jobs.clusters.forking import prepare_workers

_THREADS_EACH, _FILES_EACH = 9, 12


class Local(Cluster):
    """Processes on this machine. dask's nannies replace those that die."""

    _last_seen = 0.0

    @property
    def capacity(self) -> int:
        return self.limit or CPU_COUNT

    def describe(self, blocks: int) -> str:
        return f"Workers: {min(self.capacity, blocks):,} on this machine"

    @contextmanager
    def start(self, blocks: int, settings: dict[str, Any]) -> Iterator[LocalCluster]:
        _try_limits(min(self.capacity, blocks) + 1)
        with (
            dask.config.set({"distributed.worker.multiprocessing-method": prepare_workers()}),
            LocalCluster(
                n_workers=min(self.capacity, blocks),
                threads_per_worker=1,
                memory_limit=0,
                host=LOOPBACK,
                protocol="tls://",
                scheduler_kwargs=self.scheduler_options,
                worker_dashboard_address=None,
                silence_logs=logging.CRITICAL,
            ) as self._dask,
            ExitStack() as self._spare,
        ):
            self._last_seen = time.monotonic()
            yield self._dask

    def tend(self, jobs: int, finished: int) -> str:
        if min(self.capacity, jobs) > len(self._dask.worker_spec):  # An archive or a table made many blocks.
            self._dask.scale(min(self.capacity, jobs))
        if self.workers:
            self._last_seen = time.monotonic()
        elif time.monotonic() - self._last_seen > min(self.config.start_seconds, 60):
            raise PsrvoteError(f"the workers died and did not come back; {tail_of(self.folder.logs / 'dask.log')}")
        return ""

    def on_a_spare_core(self, call: Callable[[], None]) -> None:
        if self.capacity > 1:
            processes: Any = multiprocessing.get_context(prepare_workers())
            with suppress(OSError):
                (process := processes.Process(target=_quietly, args=(call,), daemon=True)).start()
                self._spare.callback(lambda: process.is_alive() and process.kill())


def _quietly(call: Callable[[], None]) -> None:
    """Whatever is wrong, a worker will meet it too, and the driver will tell of it."""
    driver: Any = multiprocessing.parent_process()

    def end_with_driver() -> None:
        driver.join()
        os._exit(1)

    with suppress(Exception):
        threading.Thread(target=end_with_driver, daemon=True).start()
        call()


def _try_limits(processes: int) -> None:
    """Take the threads and files that these processes will need. At a limit, dask would give tracebacks or hang."""
    with ExitStack() as held:
        release = threading.Event()
        held.callback(release.set)
        for _ in range(_THREADS_EACH * processes):
            threading.Thread(target=release.wait, daemon=True).start()
        for _ in range(_FILES_EACH * processes):
            held.enter_context(socket.socket())
