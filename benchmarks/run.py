"""A whole `psrvote run` beside the floor: one core merely reading the same files.

The floor is a read and an ISA-L inflate or, for what is not compressed, a read and one summing pass. Start-up,
which is the cost of a run on 100 files, is taken off. The files all differ, and are in the page cache.
"""

import argparse
import csv
import os
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
from isal import igzip

from common import REAL_DATA
from psrvote.simulate import draw
from whole_run import copy_survey, floor_us, inflating_us, pack, psrvote

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from formats import builders

SLOW_OPEN = """
import os, time
def slow_open(path, *rest, _open=os.open, **more):
    if str(path).endswith((".phcx.gz", ".pfd")):
        time.sleep(0.005)
    return _open(path, *rest, **more)
os.open = slow_open
"""


def pulsarx_archives(folder):
    """Of noise, as nearly all of a survey's are, in PulsarX's usual shape."""
    rng, paths = np.random.default_rng(0), [folder / f"cfbf00001_{number:05}.ar" for number in range(100)]
    for path in paths:
        spin = 10 ** rng.uniform(-2.7, 0), rng.uniform(5, 500), rng.uniform(-20, 20)
        path.write_bytes(builders.pulsarx(rng.normal(size=(64, 64, 64)), *spin))
    return paths


def small_files(folder):
    drawn = (draw(7077, index, 0.03) for index in count())
    small = (replace(each, suffix=".pfd") for each in drawn if each.cube.size < 11_000)
    paths = [folder / f"small{number}.pfd" for number in range(100)]
    for path, each in zip(paths, small, strict=False):
        path.write_bytes(each.file_bytes())
    return paths


def kinds(folder):
    """By name: the files to copy, the share of `--files` to make, and how to pack them."""
    real = REAL_DATA / "candidates"
    with (real / "labels.csv").open() as file:
        others = {real / row["path"] for row in csv.DictReader(file) if row["label"] == "0"}
    beam, folds = sorted(real.glob("htru-beam/*.gz")), sorted(real.glob("lotaas/*.pfd"))
    noise = [path for path in folds if path in others]
    plain = [folder / path.stem for path in beam]
    for path, packed in zip(plain, beam, strict=True):
        path.write_bytes(igzip.decompress(packed.read_bytes()))
    return {
        "HTRU .phcx.gz, an ordinary beam": (beam, 1, None),
        "HTRU .phcx.gz, 5 ms on every open": (beam, 1, None),
        "HTRU .phcx.gz in one .tar": (beam, 1, ".tar"),
        "HTRU .phcx in one .tar.gz": (plain, 1, ".tar.gz"),
        "LOTAAS .pfd, non-pulsars": (noise, 1 / 3, None),
        "LOTAAS .pfd, half of them pulsars": (folds, 1 / 3, None),
        "PulsarX PSRFITS, simulated": (pulsarx_archives(folder), 1 / 3, None),
        "Timer": (sorted(REAL_DATA.glob("formats/timer/*")), 1 / 2, None),
        "Small .pfd, under 100 kB, simulated": (small_files(folder), 1, None),
    }


def measure(work, originals, files, suffix, options, env):
    """The machine's speed drifts, so the floor and the run take turns, and medians are given."""
    copy_survey(originals, few := work / "few", 100)
    paths = copy_survey(originals, many := work / "many", files)
    if suffix:
        few, many = pack(few, suffix), pack(many, suffix)

    def run(source):
        cost = psrvote("run", source, "--out", work / "run", "--workers", options.workers, env=env)
        shutil.rmtree(work / "run")
        return cost

    run(few)  # Compiles, if nothing has yet.
    floor = partial(inflating_us, many, files) if suffix == ".tar.gz" else partial(floor_us, paths)
    floors, starts, costs = zip(*((floor(), run(few).wall_s, run(many)) for _ in range(options.repeats)), strict=True)
    seconds = median(cost.wall_s for cost in costs) - median(starts)
    return median(floors), 1e6 * seconds * options.workers / (files - 100), costs[-1].worker_mib


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=18_000, help="of .phcx.gz; fewer of larger kinds")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for the inputs' names")
    options = parser.parse_args()
    print(f"{options.workers} workers; µs a candidate and core\n")
    print("| Input | Floor | Run | × floor | Largest worker, MiB |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "sitecustomize.py").write_text(SLOW_OPEN)
        for name, (originals, share, suffix) in kinds(Path(scratch)).items():
            if re.search(options.only, name):
                env = os.environ | {"PYTHONPATH": scratch} if "every open" in name else None
                with tempfile.TemporaryDirectory() as work:
                    floor, wall, mib = measure(Path(work), originals, int(share * options.files), suffix, options, env)
                print(f"| {name} | {floor:.0f} | {wall:.0f} | {wall / floor:.1f} | {mib:.0f} |", flush=True)


if __name__ == "__main__":
    main()
