"""A whole `psrvote run` beside the floor: one core merely reading the same files.

The floor is a read and an ISA-L inflate for .phcx.gz, and a read and one summing pass for .pfd. Start-up,
which is the cost of a run on 100 files, is taken off. The files are real ones, each copy with an epoch of its own,
and are in the page cache.
"""

import argparse
import csv
import os
import shutil
import tarfile
import tempfile
from itertools import count
from pathlib import Path
from statistics import median

from common import REAL_DATA
from whole_run import Cost, copy_survey, floor_us, psrvote

SLOW_OPEN = """
import os, time
def slow_open(path, *rest, _open=os.open, **more):
    if str(path).endswith((".phcx.gz", ".pfd")):
        time.sleep(0.005)
    return _open(path, *rest, **more)
os.open = slow_open
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=18_000, help="of .phcx.gz; a third as many .pfd")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    real = REAL_DATA / "candidates"
    with (real / "labels.csv").open() as file:
        others = {real / row["path"] for row in csv.DictReader(file) if row["label"] == "0"}
    folds = sorted(real.glob("lotaas/*.pfd"))
    # A candidate with a vote costs more, since its panels are kept. In a survey, 3 % have one.
    kinds = {
        "HTRU .phcx.gz, an ordinary beam": sorted(real.glob("htru-beam/*.gz")),
        "LOTAAS .pfd, non-pulsars": [path for path in folds if path in others],
        "LOTAAS .pfd, half of them pulsars": folds,
    }
    print(f"{options.workers} workers; µs a candidate and core\n")
    print("| Input | Floor | Run | × floor | Largest worker, MiB |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        work, numbers = Path(scratch), count()

        def run(source: Path, env: dict[str, str] | None = None) -> Cost:
            cost = psrvote("run", source, "--out", work / "run", "--workers", options.workers, env=env)
            shutil.rmtree(work / "run")
            return cost

        def report(name: str, paths: list[str], few: Path, many: Path, env: dict[str, str] | None = None) -> None:
            """The machine's speed drifts, so the floor and the run take turns, and medians are shown."""
            trials = [(floor_us(paths), run(few).wall_s, run(many, env)) for _ in range(options.repeats)]
            floors, starts, costs = zip(*trials, strict=True)
            floor, seconds = median(floors), median(cost.wall_s for cost in costs) - median(starts)
            wall = 1e6 * seconds * options.workers / (len(paths) - 100)
            print(
                f"| {name} | {floor:.0f} | {wall:.0f} | {wall / floor:.2f} | {costs[-1].worker_mib:.0f} |", flush=True
            )

        (work / "sitecustomize.py").write_text(SLOW_OPEN)
        for name, originals in kinds.items():
            few, many = (work / f"survey{next(numbers)}" for _ in range(2))
            copy_survey(originals, few, 100)
            paths = copy_survey(originals, many, options.files // (3 if originals[0].suffix == ".pfd" else 1))
            run(few)  # Compiles, if nothing has yet.
            report(name, paths, few, many)
            if paths[0].endswith(".gz"):
                report("the same, 5 ms on every open", paths, few, many, os.environ | {"PYTHONPATH": scratch})
                for folder in few, many:
                    with tarfile.open(folder.with_suffix(".tar"), "w", dereference=True) as archive:
                        archive.add(folder, "survey")
                report("the same, in one tar archive", paths, few.with_suffix(".tar"), many.with_suffix(".tar"))
                many.with_suffix(".tar").unlink()
            shutil.rmtree(many)


if __name__ == "__main__":
    main()
