"""A committee's votes on the real labelled files, for each telescope."""

import argparse
import csv
from collections import defaultdict

import numpy as np

import psrvote
from common import REAL_DATA
from psrvote.inputs import read_candidates


def labelled():
    """Each candidate with its label and note."""
    with (REAL_DATA / "candidates" / "labels.csv").open() as file:
        for row in csv.DictReader(file):
            yield psrvote.read(REAL_DATA / "candidates" / row["path"]), row["label"] == "1", row["note"]
    for _, candidate in read_candidates([str(REAL_DATA / "ghrss-interference.tar.gz")]):
        yield candidate, False, "presumed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the shipped committee by default")
    model = psrvote.load_model(parser.parse_args().model)

    votes = defaultdict(list)
    for candidate, is_pulsar, note in labelled():
        (count,) = model.vote(psrvote.score([candidate])).votes
        if note in ("faint", "harmonic"):
            votes[f"left out: {note}", candidate.telescope.upper()].append(count)
        else:
            for telescope in candidate.telescope.upper(), "all":
                votes["pulsars" if is_pulsar else "non-pulsars", telescope].append(count)

    print(f"| Candidates | Telescope | Count | {model.size} votes | Any vote |\n|---|---|---|---|---|")
    for (kind, telescope), counts in sorted(votes.items(), key=lambda item: (-ord(item[0][0][0]), item[0])):
        shares = [np.array(counts) >= least for least in (model.size, 1)]
        cells = " | ".join(f"{passed.sum()} ({passed.mean():.1%})" for passed in shares)
        print(f"| {kind} | {telescope} | {len(counts)} | {cells} |")


if __name__ == "__main__":
    main()
