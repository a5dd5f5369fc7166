"""What the second opinion adds to a whole `psrvote run` in which 3 % of the candidates get a vote.

The files are from real HTRU .phcx.gz, all differ, and are in the page cache.
The modes take turns, and medians are shown.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path
from statistics import median

from common import REAL_DATA
from psrvote import read, score
from psrvote.nets.loading import load_model
from whole_run import copy_survey, psrvote

VOTED_IN_100 = 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[100, 70_000])
    parser.add_argument("--modes", nargs="+", default=["voted"], help="beside none")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    paths = sorted((REAL_DATA / "candidates").glob("htru*/*.phcx.gz"))
    votes = dict(zip(paths, load_model().vote(score([read(path) for path in paths])).votes, strict=True))
    voted, others = ([path for path in paths if bool(votes[path]) == wanted] for wanted in (True, False))
    hundred = voted[:VOTED_IN_100] + [others[index % len(others)] for index in range(100 - VOTED_IN_100)]

    print("| Files | `--images` | Wall, s | Over none | CPU, s | Over none | Largest worker, MiB |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for files in options.files:
        costs = {mode: [] for mode in ("none", *options.modes)}
        with tempfile.TemporaryDirectory() as scratch:
            survey, run = Path(scratch, "survey"), Path(scratch, "run")
            copy_survey(hundred, survey, files)
            for mode in list(costs) * options.repeats:
                costs[mode].append(psrvote("run", survey, "--out", run, "--workers", options.workers, "--images", mode))
                shutil.rmtree(run)
        wall = {mode: median(cost.wall_s for cost in each) for mode, each in costs.items()}
        cpu = {mode: median(cost.cpu_s for cost in each) for mode, each in costs.items()}
        for mode, each in costs.items():
            print(
                f"| {files:,} | {mode} | {wall[mode]:.1f} | {wall[mode] / wall['none'] - 1:+.0%} "
                f"| {cpu[mode]:.1f} | {cpu[mode] / cpu['none'] - 1:+.0%} "
                f"| {max(cost.worker_mib for cost in each):.0f} |"
            )


if __name__ == "__main__":
    main()
