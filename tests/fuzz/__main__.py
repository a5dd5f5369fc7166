"""Fuzz a parser, and every score set behind it, with index checks compiled in and memory capped.

cd tests && python -m fuzz pfd --seconds 600
"""

import argparse
import faulthandler
import itertools
import os
import resource
import sys
import tempfile
import time
import traceback

MEMORY_BYTES = 1 << 30
HANG_S = 300
"""Long enough to compile on a busy machine."""

SLOW_S = 0.5
"""Of CPU time, compiling aside. These files are so small that only a cost that grows too fast reaches it."""


def fuzz(target, first, seconds):
    from fuzz.cases import damaged, is_accepted
    from psrvote.kernels.internals import telling_of_compilation

    faults, accepted, slowest = set(), 0, (0.0, first)
    began, cpu_began = time.monotonic(), time.process_time()
    for case in itertools.count(first):
        faulthandler.dump_traceback_later(HANG_S, exit=True)
        data = damaged(target, case)
        case_began, compiled = time.process_time(), []
        try:
            with telling_of_compilation(compiled.append):
                accepted += is_accepted(target, data)
            if not compiled and case > first:
                slowest = max(slowest, (seconds_taken := time.process_time() - case_began, case))
                assert seconds_taken < SLOW_S, f"it took {seconds_taken:.1f} s"
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), where.filename, where.lineno)) not in faults:
                faults.add(kind)
                print(f"Case {case}:", *traceback.format_exception(error, limit=-3), flush=True)
        if time.process_time() - cpu_began >= seconds:
            break
    print(
        f"{target}: cases {first:,} to {case:,} in {time.monotonic() - began:.0f} s "
        f"({time.process_time() - cpu_began:.0f} s of CPU), {accepted:,} accepted, "
        f"{len(faults)} kinds of fault; the slowest, case {slowest[1]}, took {slowest[0]:.2f} s"
    )
    return len(faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="a name in fuzz.targets.TARGETS")
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time; 0 runs one case")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    options = parser.parse_args()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    # Numba's cache does not know of index checks, so kernels with and without them must not share one.
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=cache, OMP_NUM_THREADS="1")
        sys.exit(fuzz(options.target, options.first, options.seconds) > 0)


main()
