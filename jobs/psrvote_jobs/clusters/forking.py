"""Local workers are forked from one process, which does their imports while the driver does its own."""

import multiprocessing.forkserver
import os

from psrvote.cores import WORKER_ENVIRONMENT


def prepare_workers() -> str:
    """Start that process, unless it runs already. Returns the method by which workers are to be started."""
    os.environ.update(WORKER_ENVIRONMENT)
    multiprocessing.forkserver.set_forkserver_preload(["psrvote_jobs.preload"])
    try:
        multiprocessing.forkserver.ensure_running()
    except OSError:  # TMPDIR is too long for the name of a socket.
        return "spawn"
    return "forkserver"
