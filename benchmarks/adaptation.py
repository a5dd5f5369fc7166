"""What a few dozen labels do to a committee: whether they harm the shipped one, and whether they teach.

Each row is the mean over random draws of 12 pulsars and 28 non-pulsars. Rates are at ten votes, on the
candidates that were not drawn.
"""

import argparse
import csv

import numpy as np

from common import REAL_DATA
from psrvote.inputs import score_inputs
from psrvote.labelled import load_examples
from psrvote.nets.loading import load_model
from psrvote.scores import score
from psrvote.simulate import draw
from psrvote.training.committee import adapt, train
from psrvote.training.recipe import Recipe


def real_candidates():
    examples = load_examples(REAL_DATA / "candidates" / "labels.csv")
    with (REAL_DATA / "candidates" / "labels.csv").open() as file:
        doubtful = tuple(row["path"] for row in csv.DictReader(file) if row["note"] in ("faint", "harmonic"))
    sure = np.array([not path.endswith(doubtful) for path in examples.origins])
    interference = [each.scores for each in score_inputs([REAL_DATA / "ghrss-interference.tar.gz"])]
    scores = np.concatenate([examples.inputs[sure], *interference])
    return scores, np.pad(examples.labels[sure], (0, len(scores) - sure.sum()))


def simulated_candidates(count):
    truths = []

    def candidates():
        for index in range(count):
            drawn = draw(seed=4243, index=index, pulsar_share=0.3)
            truths.append((drawn.truth.is_pulsar, drawn.truth.kind))
            yield drawn.candidate()

    return score(candidates()), *map(np.array, zip(*truths, strict=True))


def forty(labels, allowed, seed):
    random = np.random.default_rng(seed)
    classes = (labels & allowed, 12), (~labels & allowed, 28)
    return np.concatenate([random.permutation(np.flatnonzero(members))[:count] for members, count in classes])


def rates(model, scores, labels):
    passed = model.vote(scores).votes == model.size
    return 100 * passed[labels].mean(), 100 * passed[~labels].mean()


def compare(name, start, pool, allowed, tests, draws, wrong=0):
    """Adapt `start` with labels from `pool`; test on the rest of it, and on `tests`."""
    scores, labels = pool
    figures = []
    for seed in range(draws):
        rows = forty(labels, allowed, seed)
        given = labels[rows]
        given[np.random.default_rng(seed).permutation(len(rows))[:wrong]] ^= True
        rest = np.delete(scores, rows, axis=0), np.delete(labels, rows)
        models = start, adapt(start, scores[rows], given, seed=seed)
        figures.append([[rates(model, *test) for model in models] for test in (rest, *tests.values())])
    for test, ((kept, passed), (now_kept, now_passed)) in zip(
        ("the rest", *tests), np.mean(figures, axis=0), strict=True
    ):
        print(f"| {name} | {test} | {kept:.1f} → {now_kept:.1f} | {passed:.2f} → {now_passed:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", type=int, default=10_000)
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    run(real_candidates(), *simulated_candidates(options.simulated), options.draws)


def run(real, scores, labels, kinds, draws):
    print("| Labels | Tested on | Pulsars kept (%) | Non-pulsars passed (%) |\n|---|---|---|---|")
    shipped, anything = load_model(), np.ones(len(real[1]), bool)
    compare("Real", shipped, real, anything, {"simulated": (scores, labels)}, draws)
    compare("Real, 4 of 40 wrong", shipped, real, anything, {"simulated": (scores, labels)}, draws, wrong=4)

    # A committee that has seen only pulsars and noise stands for a survey with a new kind of interference.
    first_half = np.arange(len(labels)) < len(labels) // 2
    known = first_half & (labels | (kinds == "noise"))
    naive = train(scores[known], labels[known], Recipe(), score_set="physical")
    pool = scores[~first_half], labels[~first_half]
    compare("Simulated, for nets that knew no interference", naive, pool, naive.vote(pool[0]).votes > 0, {}, draws)


if __name__ == "__main__":
    main()
