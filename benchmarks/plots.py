"""`psrvote plot` and the CandyJar export, on altered copies of real files, with every core."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from common import REAL_DATA
from whole_run import PSRVOTE, copy_survey

KINDS = {"HTRU .phcx.gz": "htru-beam/*.gz", "LOTAAS .pfd": "lotaas/*.pfd"}
FEW = 40


def seconds(*command):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def plot_and_export(psrvote, survey):
    with tempfile.TemporaryDirectory() as out:
        seconds(psrvote, "run", survey, "--out", f"{out}/run", "--images", "none")
        export = "export", f"{out}/run", "--format", "candyjar", "--min-votes", "0"
        return seconds(psrvote, "plot", survey, "--out", f"{out}/a"), seconds(psrvote, *export, "--out", f"{out}/b")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=3000)
    parser.add_argument("--baseline", help="the psrvote command of another release")
    options = parser.parse_args()
    print(f"ms a candidate, less the time for {FEW}\n\n| Input | Command | plot | CandyJar export |\n|---|---|--:|--:|")
    for kind, pattern in KINDS.items():
        with tempfile.TemporaryDirectory() as scratch:
            originals, few = sorted((REAL_DATA / "candidates").glob(pattern)), Path(scratch, "few")
            copy_survey(originals, few, FEW)
            # The baseline gets about as much time, and so fewer files.
            for psrvote, files in (PSRVOTE, options.files), (options.baseline, options.files // 6):
                if psrvote:
                    copy_survey(originals, many := Path(scratch, str(files)), FEW + files)
                    plot_and_export(psrvote, few)  # Compiles, if nothing has yet.
                    times = zip(plot_and_export(psrvote, many), plot_and_export(psrvote, few), strict=True)
                    cells = " | ".join(f"{1e3 * (long - short) / files:.1f}" for long, short in times)
                    print(f"| {kind} | {psrvote} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
