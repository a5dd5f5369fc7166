"""The first run after installing and later ones, and many workers that start at once from a read-only install.

That install is a copy of the packages whose cache folders cannot be made, with no home folder either.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import REAL_DATA
from whole_run import PSRVOTE, copy_survey, psrvote

ROOT = Path(__file__).parents[1]

# Each process notes every kernel that it compiles.
NOTE_COMPILATIONS = """
import os
from numba.core import event

class Note(event.Listener):
    def on_start(self, _):
        pass

    def on_end(self, ended):
        function = ended.data["dispatcher"].py_func
        if ended.data["dispatcher"]._cache.__module__.startswith("psrvote"):
            with open(os.environ["COMPILATIONS"], "a") as file:
                print(function.__module__, function.__name__, ended.data["args"], file=file)

event.register("numba:compile", Note())
"""


def first_and_later(work):
    env = os.environ | {"NUMBA_CACHE_DIR": str(work / "compiled")}
    first, *later = (
        psrvote("run", REAL_DATA / "candidates", "--out", work / f"run{n}", env=env).wall_s for n in range(4)
    )
    print(
        f"A run on 108 real files: {first:.1f} s the first time after installing, then {statistics.median(later):.1f} s"
    )


def many_workers(work, workers):
    install = work / "install"
    for package in "pipeline/psrvote", "jobs/psrvote_jobs":
        shutil.copytree(ROOT / package, install / Path(package).name, ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(install.rglob("__init__.py")):
        package.with_name("__pycache__").touch()  # Root may write anywhere, but not into a file.
    (install / "sitecustomize.py").write_text(NOTE_COMPILATIONS)
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env |= {"PYTHONPATH": str(install), "HOME": "/dev/null", "XDG_CACHE_HOME": "/dev/null"}
    env["COMPILATIONS"] = str(work / "compilations")
    copy_survey(sorted(REAL_DATA.glob("candidates/[hl]*/*.p*")), work / "survey", 100 * workers)

    def seconds(out, **more):
        began = time.perf_counter()
        command = [PSRVOTE, "run", work / "survey", "--out", out, "--workers", str(workers), "--block-size", "100"]
        subprocess.run(command, env=env | more, check=True, capture_output=True)
        return time.perf_counter() - began

    cold = seconds(work / "cold")
    warm = seconds(work / "warm", NUMBA_CACHE_DIR=str(work / "cold" / "store" / "compiled"))
    compiled = Counter((work / "compilations").read_text().splitlines())
    same = len({(work / run / "shortlist.csv").read_bytes() for run in ("cold", "warm")}) == 1
    print(
        f"{workers} workers from a read-only install: {cold:.0f} s with nothing compiled, then {warm:.0f} s. "
        f"{len(compiled)} kernels took {compiled.total()} compilations in all, "
        f"and the shortlists {'agree' if same else 'DIFFER'}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=100, help="each takes about 100 MiB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        first_and_later(Path(scratch))
        many_workers(Path(scratch), options.workers)


if __name__ == "__main__":
    main()
