"""How long the commands take on little input, and what the first run after installing costs."""

import os
import statistics
import tempfile
from itertools import count
from pathlib import Path

from common import REAL_DATA
from whole_run import psrvote


def main():
    candidates = REAL_DATA / "candidates"
    one = min(candidates.glob("htru/*.gz"))
    with tempfile.TemporaryDirectory() as scratch:
        work, numbers = Path(scratch), count()
        # A cache of compiled code that starts empty, as after installing.
        env = os.environ | {"NUMBA_CACHE_DIR": str(work / "compiled")}

        def fresh(suffix=""):
            return work / f"{next(numbers)}{suffix}"

        def report(name, command, repeats=3):
            seconds = statistics.median(psrvote(*command(), env=env).wall_s for _ in range(repeats))
            print(f"| {name} | {seconds:.2f} |", flush=True)

        run = fresh()
        print("| Command | Seconds |\n|---|--:|")
        report("`run` on 108 real files, the first after installing", lambda: ("run", candidates, "--out", run), 1)
        report("`run` on 108 real files", lambda: ("run", candidates, "--out", fresh()))
        report("`run` on one file", lambda: ("run", one, "--out", fresh()))
        report("`--help`", lambda: ("--help",))
        report("`status`", lambda: ("status", run))
        report("`export` of 108 candidates", lambda: ("export", run, "--out", fresh(".csv")))
        report("`score` on 108 real files", lambda: ("score", candidates, "--out", fresh(".csv")))
        report("`evaluate` on 108 real files", lambda: ("evaluate", candidates / "labels.csv"))
        report("`train` on 108 real files", lambda: ("train", candidates / "labels.csv", "--out", fresh()))
        report("`plot` of one file", lambda: ("plot", one, "--out", fresh()))


if __name__ == "__main__":
    main()
