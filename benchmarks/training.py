"""Training and voting speed of the committee, beside ten scikit-learn nets of the same shape.

Both get the same epochs, batch size and number of rows for each net, in single precision, on one core.
psrvote's times include fitting and applying its scaling; scikit-learn is handed scaled rows. The tables are
random numbers, since the time does not depend on the values.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from psrvote.training import Recipe, train

BLOCK = 35_000
RECIPE = Recipe()

PEER_SCRIPT = f"""
import sys, warnings, numpy as np
from sklearn.neural_network import MLPClassifier
warnings.simplefilter("ignore")
table = np.loadtxt(sys.argv[1], np.float32, delimiter=",")
scores = (table[:, :-1] - table[:, :-1].mean(axis=0)) / table[:, :-1].std(axis=0)
for seed in range(10):
    rows = np.random.default_rng(seed).permutation(len(table))[: int({RECIPE.pulsars_drawn} * len(table))]
    net = MLPClassifier({RECIPE.hidden}, batch_size={RECIPE.batch_size}, max_iter={RECIPE.epochs})
    net.set_params(n_iter_no_change=1000)
    net.fit(scores[rows], table[rows, -1])
"""


def table(rows, columns):
    random = np.random.default_rng(0)
    labels = random.random(rows) < 0.1
    return np.sinh(random.standard_normal((rows, columns), np.float32) + 0.5 * labels[:, None], dtype="f"), labels


def timed(function, *arguments):
    """CPU seconds, those of child processes included."""
    start = sum(os.times()[:4])
    result = function(*arguments)
    return sum(os.times()[:4]) - start, result


def train_peers(scaled, labels, recipe):
    from sklearn.neural_network import MLPClassifier

    nets = []
    for seed in range(recipe.nets):
        rows = np.random.default_rng(seed).permutation(len(labels))[: int(recipe.pulsars_drawn * len(labels))]
        net = MLPClassifier(recipe.hidden, batch_size=recipe.batch_size, max_iter=recipe.epochs, n_iter_no_change=1000)
        nets.append(net.fit(scaled[rows], labels[rows]))
    return nets


def vote_in_blocks(vote, block, rows):
    for start in range(0, rows, BLOCK):
        vote(block[: rows - start])


def commands(rows, columns):
    """Whole processes, from a CSV file to trained nets."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        np.savetxt(path, np.column_stack(table(rows, columns)), "%.8g", ",")
        ours = [Path(sys.executable).with_name("psrvote"), "train", path, "--out", Path(folder) / "model"]
        return [
            timed(lambda command=command: subprocess.run(command, check=True, capture_output=True))[0]
            for command in (ours, [sys.executable, "-c", PEER_SCRIPT, path])
        ]


def report(task, ours, theirs):
    print(f"| {task} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}× |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=91_000, help="of the large training table")
    parser.add_argument("--votes", type=int, default=19_000_000, help="rows to vote on")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Stochastic Optimizer")
    recipe = Recipe(device="cpu", min_steps=0)
    small, labels = table(2000, 8)
    train(small, labels, recipe).vote(small)
    train_peers(small, labels, Recipe(nets=1, epochs=1))

    print("| Task | psrvote (CPU s) | scikit-learn (CPU s) | Speed-up |\n|---|---|---|---|")
    with threadpool_limits(1):
        for rows, columns in (5_000, 30), (17_898, 8), (options.rows, 50):
            scores, labels = table(rows, columns)
            ours, model = timed(train, scores, labels, recipe)
            scaled = model.scaling.apply(scores)
            theirs, peers = timed(train_peers, scaled, labels, recipe)
            report(f"Train on {rows:,} × {columns}, {recipe.epochs} epochs", ours, theirs)
        block = table(BLOCK, 50)[0]
        ours, _ = timed(vote_in_blocks, model.vote, block, options.votes)
        scaled = model.scaling.apply(block)
        theirs, _ = timed(vote_in_blocks, lambda x: [net.predict_proba(x) for net in peers], scaled, options.votes)
        report(f"Vote on {options.votes:,} × 50, in blocks of {BLOCK:,}", ours, theirs)
    report("`psrvote train` on a CSV of 17,898 × 8, start-up included", *commands(17_898, 8))


if __name__ == "__main__":
    main()
