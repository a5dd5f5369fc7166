"""`psrvote train RUN` on half of the real GMRT pointings, judged on the other half. Then the halves change places.

The real GMRT pulsars lie unlabelled among the candidates that it tunes on, and there is no catalogue.
"""

import argparse
import csv
import tempfile
import zlib
from pathlib import Path

import numpy as np

import psrvote
from common import REAL_DATA
from psrvote.inputs import read_candidates
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.reading import entries_of
from whole_run import psrvote as command

ARCHIVES = [REAL_DATA / f"{name}.tar.gz" for name in ("ghrss-interference", "non-pulsars")]
PULSARS = REAL_DATA / "candidates" / "ghrss"


def unpack_by_pointing(folder, salt):
    for entry in entries_of(enumerate(Discovery(ARCHIVES))):
        if (name := Path(entry.path).name).startswith("HR_"):
            half = folder / str(zlib.crc32(f"{name.rpartition('_')[0]}{salt}".encode()) >> 7 & 1)
            half.mkdir(exist_ok=True)
            (half / name).write_bytes(entry.content)


def votes_on(model, source):
    return model.vote(psrvote.score(candidate for _, candidate in read_candidates([source]))).votes


def injected_votes(work, half, model):
    """The same pulsars in the same folds, whichever the model."""
    command("run", half, "--out", run := work / f"judged{half.name}", "--images", "none", "--model", model)
    command("inject", run)
    with (run / "injections.csv").open() as file:
        return np.array([int(row["votes"]) for row in csv.DictReader(file)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="", help="any text; another gives other halves")
    with tempfile.TemporaryDirectory() as scratch:
        unpack_by_pointing(work := Path(scratch), parser.parse_args().split)
        psrvote.load_model().save(work / "shipped")
        print("With ten votes, and with any\n")
        print("| Judged on | Committee | Injections, % | Non-pulsars | GMRT pulsars | Discoveries |")
        print("|---|---|--:|--:|--:|--:|")
        for seen, unseen in (work / "0", work / "1"), (work / "1", work / "0"):
            command("run", seen, PULSARS, "--out", run := work / f"run{seen.name}", "--images", "none")
            took = command("train", run, "--out", work / "tuned").wall_s
            for name in "shipped", "tuned":
                model, injected = psrvote.load_model(work / name), injected_votes(work, unseen, work / name)
                real = [votes_on(model, each) for each in (unseen, PULSARS, REAL_DATA / "discoveries.tar.gz")]
                cells = [f"{100 * np.mean(injected == 10):.1f}, {100 * np.mean(injected > 0):.1f}"]
                cells += [f"{np.sum(votes == 10)}, {np.sum(votes > 0)} of {len(votes)}" for votes in real]
                print(
                    f"| half {unseen.name} | {name}{f' in {took:.0f} s' * (name == 'tuned')} |",
                    " | ".join(cells),
                    "|",
                    flush=True,
                )


if __name__ == "__main__":
    main()
