"""What every local worker needs, done once in the process from which they are forked."""

import gc

gc.disable()

from numba.core.registry import cpu_target  # noqa: E402

import psrvote.nets.forward  # noqa: E402, F401
import psrvote_jobs.results  # noqa: E402
import psrvote_jobs.voting  # noqa: E402, F401

cpu_target.target_context.refresh()  # Most of the time that it takes to load the first kernel.
gc.freeze()
gc.enable()
