"""What every local worker needs, done once in the process from which they are forked."""

import signal

from psrvote_jobs.clusters.forking import uncollected

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches them all, and it is for the driver to stop them.

with uncollected():
    import pandas  # noqa: F401 (Arrow would, on its first array)

    import psrvote_jobs.driver.stages  # noqa: F401
    from psrvote.internals import load_compiler

    load_compiler()
