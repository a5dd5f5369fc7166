"""Reading PSRFITS archives, beside PSRCHIVE loading and dedispersing them through its Python module.

psrvote turns channels by whole bins, and also sums the two panels, which PSRCHIVE is not asked to do. Neither side's
start-up is counted.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from common import REAL_DATA
from psrvote import read

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from formats.builders import psrfits

# Sub-integrations, polarisations, channels and bins.
SIMULATED_SHAPES = ((16, 1, 16, 32), (64, 1, 64, 128), (32, 1, 1024, 256), (8, 4, 512, 1024), (1, 2, 4096, 2048))

PEER = """
import sys, time, psrchive
def seconds():
    began = time.process_time()
    archive = psrchive.Archive_load(sys.argv[1])
    archive.pscrunch()
    archive.dedisperse()
    return time.process_time() - began
print(min(seconds() for _ in range(int(sys.argv[2]))))
"""


def run(prefix, program, *arguments, cwd=None):
    defaults = {"TEMPO2": f"{prefix}/share/tempo2", "PSRFITSDEFN": f"{prefix}/share/psrheader.fits"}
    command = [f"{prefix}/bin/{program}", *map(str, arguments)]
    return subprocess.run(
        command, env=defaults | os.environ, capture_output=True, text=True, check=True, cwd=cwd
    ).stdout


def seconds(work, path):
    began = time.process_time()
    work(path)
    return time.process_time() - began


def archives(prefix, scratch):
    for path in sorted(REAL_DATA.glob("formats/psrfits/*")):
        yield f"MeerKAT, {path.name.partition('_')[0]}", path
    for survey in ("lotaas", "ghrss"):
        fold = min(REAL_DATA.glob(f"candidates/{survey}/*.pfd"))
        run(prefix, "pam", "-a", "PSRFITS", "-e", "sf", "-u", scratch, fold)
        yield f"{survey.upper()} .pfd, converted by pam", scratch / f"{fold.stem}.sf"
    for shape in SIMULATED_SHAPES:
        noise = np.random.default_rng(0).standard_normal(shape, np.float32)
        band = 1400 + 400 * ((np.arange(shape[2]) + 0.5) / shape[2] - 0.5)
        (scratch / "noise.ar").write_bytes(psrfits(noise, band, np.full(shape[0], 0.1)))
        yield "Simulated, " + " × ".join(map(str, shape)), scratch / "noise.ar"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--psrchive", required=True, help="its prefix, whose bin/python imports psrchive")
    parser.add_argument("--repeats", type=int, default=10, help="the best is reported")
    options = parser.parse_args()

    print("| Archive | MB | Bytes alone, ms of CPU | psrvote | PSRCHIVE | Ratio |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in archives(options.psrchive, Path(scratch)):
            floor, ours = (min(seconds(work, path) for _ in range(options.repeats)) for work in (Path.read_bytes, read))
            peer = float(run(options.psrchive, "python", "-c", PEER, path, options.repeats).split()[-1])
            times = " | ".join(f"{1000 * value:.2f}" for value in (floor, ours, peer))
            print(f"| {name} | {path.stat().st_size / 1e6:.2f} | {times} | {peer / ours:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
