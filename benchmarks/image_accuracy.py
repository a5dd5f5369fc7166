"""The shipped image nets on real labelled files, and what they do for the order of the voted candidates."""

import argparse
import csv

import numpy as np

from common import REAL_DATA
from psrvote.evaluation.metrics import roc_area
from psrvote.images.model import precise_sigmoid
from psrvote.images.panels import panel_images
from psrvote.inputs import read_candidates
from psrvote.nets.loading import SHIPPED_IMAGES, load_model
from psrvote.scores import score
from psrvote.simulate import measure_survey


def both_inputs(candidate):
    return panel_images(candidate), score([candidate])[0]


def real():
    """Pulsars noted as faint, and harmonics of a pulsar that are labelled as non-pulsars, are left out."""
    folder = REAL_DATA / "candidates"
    with (folder / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["note"] not in ("faint", "harmonic")]
    labels = {str(folder / row["path"]): row["label"] == "1" for row in rows}
    found = dict(read_candidates([*labels, REAL_DATA / "ghrss-interference.tar.gz"]))
    panels, scores = map(np.array, zip(*map(both_inputs, found.values()), strict=True))
    is_pulsar, listed = (np.array([test(path) for path in found], bool) for test in (labels.get, labels.__contains__))
    names = np.array(list(found))
    yield "real, labels.csv", panels[listed], scores[listed], is_pulsar[listed], names[listed]
    yield "real, with GHRSS interference", panels, scores, is_pulsar, names


def simulated(count):
    inputs, truths = zip(*measure_survey(both_inputs, count, seed=902, pulsar_share=0.5), strict=True)
    panels, scores = map(np.array, zip(*inputs, strict=True))
    return "simulated", panels, scores, np.array([truth.is_pulsar for truth in truths]), None


def print_accuracy(sets, nets):
    print("| Data | Pulsars | Non-pulsars | Panel | ROC area | F1 | Recall | Precision | F1, classes balanced |")
    print("|---|--:|--:|---|--:|--:|--:|--:|--:|")
    for name, panels, _, is_pulsar, _ in sets:
        outputs = dict(zip(nets.columns, precise_sigmoid(nets.logits(panels)[:, 0]).T, strict=True))
        for panel, output in (outputs | {"both": nets.outputs(panels)[:, 0]}).items():
            yes = output > 0.5
            recall, precision, alarms = yes[is_pulsar].mean(), is_pulsar[yes].mean(), yes[~is_pulsar].mean()
            print(
                f"| {name} | {is_pulsar.sum():,} | {(~is_pulsar).sum():,} | {panel} "
                f"| {roc_area(is_pulsar, output):.4f} | {200 / (1 / recall + 1 / precision):.1f} "
                f"| {100 * recall:.1f} | {100 * precision:.1f} | {200 * recall / (1 + recall + alarms):.1f} |"
            )


def print_errors(dataset, nets, committee):
    _, panels, scores, is_pulsar, names = dataset
    logits, image, votes = nets.logits(panels)[:, 0], nets.outputs(panels)[:, 0], committee.vote(scores)
    print("\n| Wrong by the images | Pulsar | Time | Frequency | Both | Votes |\n|---|---|--:|--:|--:|--:|")
    for row in np.flatnonzero((image > 0.5) != is_pulsar):
        outputs = " | ".join(f"{output:.2f}" for output in (*precise_sigmoid(logits[row]), image[row]))
        name = names[row].removeprefix(str(REAL_DATA))
        print(f"| {name} | {is_pulsar[row]} | {outputs} | {votes.votes[row]} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SHIPPED_IMAGES)
    parser.add_argument("--simulated", type=int, default=10_000, help="how many candidates; 0 for none")
    parser.add_argument("--errors", action="store_true", help="list the real candidates that the nets get wrong")
    options = parser.parse_args()

    nets, committee = load_model(options.model), load_model()
    sets = [*real(), *([simulated(options.simulated)] if options.simulated else [])]
    print_accuracy(sets, nets)
    if options.errors:
        print_errors(sets[1], nets, committee)


if __name__ == "__main__":
    main()
