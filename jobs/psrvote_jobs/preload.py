"""What every local worker needs, done once in the process from which they are forked."""

import logging
import signal

from psrvote_jobs.starting import importing

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches them all, and it is for the driver to stop them.

# A closing worker lifts dask's silence, and these would then print a traceback for each connection that has gone.
for library in "tornado.application", "asyncio":
    logging.getLogger(library).disabled = True

with importing():
    import psrvote_jobs.cli
    import psrvote_jobs.driver.stages  # noqa: F401
    from psrvote.kernels.internals import load_runtime

    load_runtime()
