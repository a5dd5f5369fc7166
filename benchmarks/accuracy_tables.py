"""Accuracy on score tables: the default recipe beside LightGBM and a random forest, on the same folds.

The table is HTRU2. With --others it is reshaped to resemble other surveys' tables, and joined by simulated
tables of the 22 classic scores. Every model has its default settings. Figures are of the pooled held-out
predictions, averaged over the seeds; the committee says yes with five votes or more.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import StratifiedKFold

from common import REAL_DATA
from psrvote.labelled import load_examples
from psrvote.scores import score
from psrvote.simulate import draw
from psrvote.training.committee import train
from psrvote.training.recipe import Recipe


def committee(scores, labels, test, seed):
    votes = train(scores, labels, Recipe(seed=seed, remember=False)).vote(test)
    return votes.probability, votes.votes >= 5


def peer(make):
    def predict(scores, labels, test, seed):
        probability = make(seed).fit(scores, labels).predict_proba(test)[:, 1]
        return probability, probability > 0.5

    return predict


MODELS = {
    "psrvote": committee,
    "LightGBM": peer(lambda seed: LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1)),
    "Random forest": peer(lambda seed: RandomForestClassifier(random_state=seed)),
}


def cross_validate(predict, scores, labels, seed):
    probability, yes = np.empty(len(labels)), np.empty(len(labels), bool)
    for learn, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(scores, labels):
        probability[test], yes[test] = predict(scores[learn], labels[learn], scores[test], seed)
    return average_precision_score(labels, probability), f1_score(labels, yes)


def subset(scores, labels, pulsars, others, random):
    rows = [random.permutation(np.flatnonzero(each))[:n] for each, n in ((labels, pulsars), (~labels, others))]
    return scores[np.concatenate(rows)], labels[np.concatenate(rows)]


def equal_width_bins(scores):
    return np.minimum(9, np.floor(10 * (scores - scores.min(axis=0)) / (np.ptp(scores, axis=0) + 1e-30)))


def equal_count_bins(scores):
    return np.column_stack([np.searchsorted(np.quantile(c, np.arange(1, 10) / 10), c) for c in scores.T])


def reshaped(htru2, simulated, seed) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    random = np.random.default_rng(seed)
    for name, (scores, labels) in ("HTRU2", htru2), ("Simulated thornton22", simulated):
        yield f"{name}, 66 pulsars in 5,053 rows", *subset(scores, labels, 66, 4987, random)
        rare = subset(scores, labels, 400, len(labels), random)
        yield f"{name}, 400 pulsars, ten bins of equal width", equal_width_bins(rare[0]), rare[1]
        yield f"{name}, 400 pulsars, ten bins of equal count", equal_count_bins(rare[0]), rare[1]
    yield "Simulated thornton22, whole", *simulated
    scores, labels = htru2
    stretched = np.exp(np.minimum(2 * (scores - scores.mean(axis=0)) / scores.std(axis=0), 30))
    useless = random.standard_cauchy((len(scores), 14))
    yield "HTRU2 exponentiated, with 14 columns of Cauchy noise", np.hstack([stretched, useless]), labels


def simulate(count):
    labels = []

    def candidates():
        for index in range(count):
            drawn = draw(seed=4242, index=index, pulsar_share=0.1)
            labels.append(drawn.truth.is_pulsar)
            yield drawn.candidate()

    return score(candidates(), "thornton22"), np.array(labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="use seeds 0 to this, exclusive")
    parser.add_argument("--others", action="store_true", help="the reshaped and simulated tables")
    parser.add_argument("--simulated", type=int, default=15_000, help="rows of the simulated table")
    options = parser.parse_args()
    examples = load_examples(REAL_DATA / "tables" / "HTRU_2.csv")
    htru2 = examples.inputs, examples.labels
    simulated = simulate(options.simulated) if options.others else None

    if options.others:
        del MODELS["Random forest"]  # It would take most of the time.

    results = {}
    for seed in range(options.seeds):
        for name, scores, labels in reshaped(htru2, simulated, seed) if options.others else [("HTRU2", *htru2)]:
            figures = [cross_validate(predict, scores, labels, seed) for predict in MODELS.values()]
            results.setdefault(name, []).append(figures)
    print("| Table: average precision / F1 |", " | ".join(MODELS), "|\n|---|" + "---|" * len(MODELS))
    for name, figures in results.items():
        print(f"| {name} |", " | ".join(f"{ap:.4f} / {f1:.4f}" for ap, f1 in np.mean(figures, axis=0)), "|")


if __name__ == "__main__":
    main()
