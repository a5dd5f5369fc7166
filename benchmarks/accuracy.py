"""A committee's votes on real candidates. Half of the discoveries and new non-pulsars are set aside for a last test."""

import argparse
import csv
import zlib
from collections import defaultdict

import numpy as np

import psrvote
from common import REAL_DATA
from psrvote.images.opinion import shipped_viewer
from psrvote.images.panels import panel_images
from psrvote.inputs import read_candidates


def labelled():
    """Each candidate of the older sets, with its label and note."""
    with (REAL_DATA / "candidates" / "labels.csv").open() as file:
        for row in csv.DictReader(file):
            yield psrvote.read(REAL_DATA / "candidates" / row["path"]), row["label"] == "1", row["note"]
    for _, candidate in read_candidates([REAL_DATA / "ghrss-interference.tar.gz"]):
        yield candidate, False, "presumed"


def is_set_aside(path):
    """By a hash of the name, or for the GMRT of the pointing, whose candidates share their interference."""
    name = path.rpartition("/")[2]
    return zlib.crc32((name.rpartition("_")[0] if name.startswith("HR_") else name).encode()) % 2 == 1


def samples(set_aside):
    found = defaultdict(list)
    for kind, archive in ("Discoveries", "discoveries"), ("Non-pulsars", "non-pulsars"):
        for path, candidate in read_candidates([REAL_DATA / f"{archive}.tar.gz"]):
            if is_set_aside(path) == set_aside:
                found[kind].append(candidate)
    if not set_aside:
        found["Narrow band"] = [candidate for _, candidate in read_candidates([REAL_DATA / "narrow-band.tar.xz"])]
        found["Non-pulsars"] += [candidate for _, candidate in read_candidates([REAL_DATA / "effelsberg.tar.xz"])]
        for candidate, is_pulsar, note in labelled():
            kind = f"Noted {note}" if note in ("faint", "harmonic") else "Known pulsars" if is_pulsar else "Non-pulsars"
            found[kind].append(candidate)
    return {kind: list(map(psrvote.refine, candidates)) for kind, candidates in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the shipped committee by default")
    parser.add_argument("--set-aside", action="store_true", help="the half that must not guide any choice")
    options = parser.parse_args()
    model, images, found = psrvote.load_model(options.model), psrvote.load_model("images"), samples(options.set_aside)

    votes = {kind: model.vote(psrvote.score(candidates)) for kind, candidates in found.items()}
    print("| At least | " + " | ".join(f"{kind}, of {len(each)}" for kind, each in found.items()) + " |")
    for least in range(model.size, 0, -1):
        passed = [each.votes >= least for each in votes.values()]
        print(f"| {least} | " + " | ".join(f"{each.sum()} ({100 * each.mean():.1f} %)" for each in passed) + " |")
    unanimous = zip(found["Non-pulsars"], votes["Non-pulsars"].votes == model.size, strict=True)
    print("\nNon-pulsars with every vote:", *(each.origin.rpartition("/")[2] for each, passed in unanimous if passed))

    print("\nDiscoveries that rank above all but 0.3, 1 and 3 % of the non-pulsars:")
    ranks = []
    for kind in "Discoveries", "Non-pulsars":
        ranks.append(
            {
                "the screen, without the images": shipped_viewer().screen.vote(psrvote.score(found[kind])).probability,
                "the images": images.vote(list(map(panel_images, found[kind]))).probability,
                "the committee": votes[kind].probability,
            }
        )
    for name in ranks[0]:
        bars = np.quantile(ranks[1][name], [0.997, 0.99, 0.97], method="higher")
        print(f"| {name} | " + " | ".join(str(np.sum(ranks[0][name] > bar)) for bar in bars) + " |")


if __name__ == "__main__":
    main()
