"""What every local worker needs, done once in the process from which they are forked."""

import signal

from psrvote_jobs.clusters.head_start import uncollected

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches them all, and it is for the driver to stop them.

with uncollected():
    from numba.core.registry import cpu_target

    import psrvote_jobs.driver.stages  # noqa: F401

    cpu_target.target_context.refresh()  # Most of the time that it takes to load the first kernel.
