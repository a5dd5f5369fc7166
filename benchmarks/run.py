"""A whole `psrvote run` beside the floor: one core merely reading the same files.

The floor is a read and an ISA-L inflate for .phcx.gz, and a read and one summing pass for .pfd. Start-up,
which is the cost of a run on 100 files, is taken off. The files are links to real ones, in the page cache.
"""

import argparse
import csv
import os
import tarfile
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
from isal import isal_zlib

from common import REAL_DATA
from whole_run import Cost, link_survey, psrvote

SLOW_OPEN = """
import os, time
def slow_open(path, *rest, _open=os.open, **more):
    if str(path).endswith((".phcx.gz", ".pfd")):
        time.sleep(0.005)
    return _open(path, *rest, **more)
os.open = slow_open
"""


def inflate(data: bytes) -> object:
    return isal_zlib.decompress(data, 31)


def add_up(data: bytes) -> object:
    return np.frombuffer(data, np.uint64, len(data) // 8).sum()


def floor_us(paths: list[str], digest: Callable[[bytes], object]) -> float:
    times = []
    for _ in range(3):
        began = time.process_time()
        for path in paths:
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                digest(file.read())
        times.append(time.process_time() - began)
    return 1e6 * min(times) / len(paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=70_000)
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    real = REAL_DATA / "candidates"
    with (real / "labels.csv").open() as file:
        others = {real / row["path"] for row in csv.DictReader(file) if row["label"] == "0"}
    folds = sorted(real.glob("lotaas/*.pfd"))
    # A candidate with a vote costs more, since its panels are kept. In a survey, 3 % have one.
    kinds = {
        "HTRU .phcx.gz, an ordinary beam": (sorted(real.glob("htru-beam/*.gz")), inflate),
        "LOTAAS .pfd, non-pulsars": ([path for path in folds if path in others], add_up),
        "LOTAAS .pfd, half of them pulsars": (folds, add_up),
    }
    print(f"{options.files:,} files, {options.workers} workers, `--images none`; µs a candidate and core\n")
    print("| Input | Floor | Run | × floor | CPU time | × floor | Start-up, s | Largest worker, MiB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        work, numbers = Path(scratch), count()

        def run(source: Path, *more: str, env: dict[str, str] | None = None) -> Cost:
            out = work / f"run{next(numbers)}"
            return psrvote(
                "run", source, "--out", out, "--workers", options.workers, *(more or ("--images", "none")), env=env
            )

        def report(name: str, floor: float, cost: Cost, start: Cost) -> None:
            wall = 1e6 * (cost.wall_s - start.wall_s) * options.workers / (options.files - 100)
            cpu = 1e6 * (cost.cpu_s - start.cpu_s) / (options.files - 100)
            print(
                f"| {name} | {floor:.0f} | {wall:.0f} | {wall / floor:.2f} | {cpu:.0f} | {cpu / floor:.2f} "
                f"| {start.wall_s:.1f} | {cost.worker_mib:.0f} |",
                flush=True,
            )

        (work / "sitecustomize.py").write_text(SLOW_OPEN)
        for name, (originals, digest) in kinds.items():
            few, many = (work / f"survey{next(numbers)}" for _ in range(2))
            link_survey(originals, few, 100)
            paths = link_survey(originals, many, options.files)
            run(few)  # Compiles, if nothing has yet.
            start, floor = run(few), floor_us(paths[:10_000], digest)
            report(name, floor, run(many), start)
            if digest is inflate:
                slow = os.environ | {"PYTHONPATH": scratch}
                report("the same, 5 ms on every open", floor, run(many, env=slow), start)
                with tarfile.open(work / "survey.tar", "w", dereference=True) as archive:
                    archive.add(many, "survey")
                report("the same, in one tar archive", floor, run(work / "survey.tar"), start)
                (work / "survey.tar").unlink()


if __name__ == "__main__":
    main()
