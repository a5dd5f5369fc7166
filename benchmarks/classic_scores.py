"""Reading and scoring with the classic sets, beside PulsarFeatureLab on the same real files and one core.

PulsarFeatureLab needs Python 2.7 with NumPy, SciPy and Matplotlib. Neither side's start-up is counted.
"""

import argparse
import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from common import REAL_DATA
from psrvote import read, score

# Each kind of file has PulsarFeatureLab's number for it, and so has each set.
KINDS = {
    "HTRU2 .phcx.gz": (2, "candidates/htru*/*.phcx.gz"),
    "HTRU1 .phcx": (1, "formats/pulsarfeaturelab/*.phcx"),
    "LOTAAS .pfd": (3, "candidates/lotaas/*.pfd"),
}
SETS = {"lyon8": 6, "thornton22": 3}


def our_seconds(paths, scores):
    began = time.process_time()
    score(map(read, paths), scores)
    return time.process_time() - began


def peer_seconds(options, paths, kind, scores):
    with tempfile.TemporaryDirectory() as scratch:
        folder, table = Path(scratch, "in"), Path(scratch, "scores.csv")
        folder.mkdir()
        table.touch()
        for number, path in enumerate(paths):
            shutil.copy(path, folder / f"{number}_{path.name}")
        command = [options.python, options.script, "-c", kind, "-t", SETS[scores], "-d", folder, "-f", table]
        environment = os.environ | {"MPLBACKEND": "Agg", "OMP_NUM_THREADS": "1"}
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(list(map(str, command)), env=environment, cwd=scratch, capture_output=True, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        if (rows := len(table.read_text().splitlines())) != len(paths):
            raise SystemExit(f"PulsarFeatureLab scored {rows} of {len(paths)} files")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--script", type=Path, required=True, help="PulsarFeatureLab.py")
    parser.add_argument("--python", type=Path, required=True, help="a Python 2.7 that can run it")
    parser.add_argument("--files", type=int, default=80, help="files for thornton22; lyon8 gets five times as many")
    parser.add_argument("--repeats", type=int, default=3, help="the best is reported")
    options = parser.parse_args()
    options.script, options.python = options.script.absolute(), options.python.absolute()
    repeats = range(options.repeats)

    print("| Set | Files | psrvote, µs of CPU a file | PulsarFeatureLab | Ratio |\n|---|---|--:|--:|--:|")
    for scores in SETS:
        count = options.files * (5 if scores == "lyon8" else 1)
        for name, (kind, pattern) in KINDS.items():
            paths = (sorted(REAL_DATA.glob(pattern)) * count)[:count]
            our_seconds(paths[:1], scores)
            ours = min(our_seconds(paths, scores) for _ in repeats) / count
            start_up, whole = (
                min(peer_seconds(options, files, kind, scores) for _ in repeats) for files in (paths[:1], paths)
            )
            peer = (whole - start_up) / (count - 1)
            print(f"| `{scores}` | {name} | {ours * 1e6:,.0f} | {peer * 1e6:,.0f} | {peer / ours:.0f}× |", flush=True)


if __name__ == "__main__":
    main()
