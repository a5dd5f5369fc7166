"""The real pulsars, each made rough or dirty: how many keep ten votes, and get their period and DM back."""

import argparse
import sys
from itertools import product
from pathlib import Path

import numpy as np

import psrvote
from common import real_pulsars

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from spoiling import Change, spoilt, turns_between

SIGNS = (1, -1)
ROUGH = {
    **{f"Drift of {size} turn": [Change(drift=sign * size) for sign in SIGNS] for size in (0.25, 0.5, 1)},
    **{f"DM off by {size} turn": [Change(sweep=sign * size) for sign in SIGNS] for size in (0.25, 0.5, 1)},
    **{f"Parabola of {size} turn": [Change(bend=sign * size) for sign in SIGNS] for size in (0.25, 0.5, 1)},
    **{
        f"Period and DM each off by {size} turn": [
            Change(drift=first * size, sweep=second * size) for first, second in product(SIGNS, SIGNS)
        ]
        for size in (0.25, 0.5, 1)
    },
    "All three off by 1 turn": [Change(*signs) for signs in product(SIGNS, repeat=3)],
}
DIRTY = {
    "Noise of 10, 100 and 1,000 σ in one sub-band": [Change(subband=size) for size in (10, 100, 1000)],
    "The same in one sub-integration": [Change(subint=size) for size in (10, 100, 1000)],
    "The same in 2 % of the cells": [Change(cells=size) for size in (10, 100, 1000)],
    "A spike of ±100, 10³ and 10⁴ σ": [Change(spike=sign * size) for size in (1e2, 1e3, 1e4) for sign in SIGNS],
    "One profile of NaN": [Change(nan=True)],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the shipped committee by default")
    parser.add_argument("--seed", type=int, default=0, help="places the interference")
    options = parser.parse_args()
    model = psrvote.load_model(options.model)
    paths = real_pulsars()
    formats = [[path for path in paths if (path.suffix == ".pfd") == cubes] for cubes in (True, False)]
    clean = {path: psrvote.refine(psrvote.read(path)) for path in paths}

    def outcomes(path, changes):
        for number, change in enumerate(changes):
            candidate = spoilt(path, change, [options.seed, number, paths.index(path)])
            refined = psrvote.refine(candidate)
            errors = np.subtract(turns_between(refined, clean[path]), (change.drift, change.sweep))
            (votes,) = model.vote(psrvote.score([refined])).votes
            yield votes == model.size, np.abs(errors).max() < 0.1

    print(f"Per cent of {len(formats[0])} .pfd cubes and {len(formats[1])} PHCX files, which have only panels\n")
    print("| Change | .pfd: ten votes | P and DM back | PHCX: ten votes | P and DM back |\n|---|--:|--:|--:|--:|")
    for title, table in ((None, {"None": [Change()]}), ("All rough folds", ROUGH), ("All interference", DIRTY)):
        everything = [[], []]
        for name, changes in table.items():
            results = [[each for path in group for each in outcomes(path, changes)] for group in formats]
            everything = [earlier + more for earlier, more in zip(everything, results, strict=True)]
            show(name, results)
        if title:
            show(f"**{title}**", everything)


def show(name, results):
    print(
        f"| {name} | " + " | ".join(f"{100 * share:.0f}" for each in results for share in np.mean(each, axis=0)) + " |"
    )


if __name__ == "__main__":
    main()
