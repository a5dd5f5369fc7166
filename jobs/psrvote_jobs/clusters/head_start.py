"""Local workers are forked from one process, which does their imports while the driver does its own."""

import gc
import multiprocessing.forkserver
import os
from collections.abc import Iterator
from contextlib import contextmanager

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


def prepare_workers() -> str:
    """Start that process, unless it runs already. Returns the method by which workers are to be started."""
    os.environ.update(WORKER_ENVIRONMENT)
    multiprocessing.forkserver.set_forkserver_preload(["psrvote_jobs.preload"])
    try:
        multiprocessing.forkserver.ensure_running()
    except OSError:  # TMPDIR is too long for the name of a socket.
        return "spawn"
    return "forkserver"


@contextmanager
def uncollected() -> Iterator[None]:
    """For imports and planning. They make many objects and no garbage, which the collector would seek in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
