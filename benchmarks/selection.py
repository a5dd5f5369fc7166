"""A committee's selection function: the share of injected pulsars that it keeps."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binomtest

import psrvote
from psrvote.simulate import draw

BINS = {
    "S/N": [5, 6, 7, 8, 9, 10, 12, 15, 20, 30, 100, 1000],
    "duty cycle": [0.002, 0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.6],
    "period (s)": [0.001, 0.003, 0.006, 0.03, 0.2, 0.6, 2, 10, 150],
    "DM (pc cm⁻³)": [1.5, 6, 15, 40, 100, 300, 2500],
}


def inject(seed, index):
    """Every other pulsar has an S/N of 10 to 15; the rest fill the S/N bins evenly."""
    random = np.random.default_rng([seed, index])
    edges = BINS["S/N"]
    snr = (
        random.uniform(10, 15) if index % 2 else np.interp(random.uniform(0, len(edges) - 1), range(len(edges)), edges)
    )
    pulsar = draw(seed, index, pulsar_share=1, snr=snr)
    truth, whole = pulsar.truth, min(pulsar.cube.shape[:2]) > 1
    return (truth.snr, truth.duty_cycle, truth.period_s, truth.dm, whole), psrvote.score([pulsar.candidate()])[0]


def share(kept):
    """The share of `kept` that is true, and its 95 % interval."""
    return kept.mean(), *binomtest(int(kept.sum()), len(kept)).proportion_ci(method="wilson")


def plot(path, truths, votes, nets, faint):
    figure = Figure(figsize=(11, 3), layout="constrained")
    for axes, (name, edges), values in zip(figure.subplots(1, 4, sharey=True), BINS.items(), truths, strict=True):
        chosen = np.ones_like(faint) if name == "S/N" else faint
        bins = [chosen & (np.digitize(values, edges) == number) for number in range(1, len(edges))]
        bins = [members for members in bins if members.any()]
        centres = [np.median(values[members]) for members in bins]
        for least, label in (1, "any vote"), (nets, f"{nets} votes"):
            middle, low, high = 100 * np.array([share(votes[members] >= least) for members in bins]).T
            axes.plot(centres, middle, marker=".", label=label)
            axes.fill_between(centres, low, high, alpha=0.2)
        axes.set(xscale="log", xlabel=name, ylim=(0, 102), title="" if name == "S/N" else "S/N 10 to 15")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("pulsars kept (%)")
    figure.axes[0].legend(loc="lower right")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the shipped committee by default")
    parser.add_argument("--count", type=int, default=16_000)
    parser.add_argument("--seed", type=int, default=99, help="one that the model did not train on")
    parser.add_argument("--plot", default="selection.png")
    options = parser.parse_args()

    with ProcessPoolExecutor() as pool:
        truths, scores = zip(*pool.map(partial(inject, options.seed), range(options.count), chunksize=200), strict=True)
    *truths, whole = np.array(truths).T
    model = psrvote.load_model(options.model)
    votes = model.vote(np.array(scores)).votes
    snr, _, period, _ = truths
    faint = (snr >= 10) & (snr <= 15)
    print(f"| Simulated pulsars | Count | {model.size} votes (95 % interval) | Any vote |\n|---|---|---|---|")
    for name, members in {
        "S/N 6 to 8": (snr >= 6) & (snr < 8),
        "S/N 8 to 10": (snr >= 8) & (snr < 10),
        "S/N 10 to 15": faint,
        "S/N 10 to 15, period under 30 ms": faint & (period < 0.03),
        "S/N 10 to 15, one sub-band or sub-integration": faint & (whole == 0),
        "S/N over 15": snr > 15,
    }.items():
        kept, low, high = share(votes[members] == model.size)
        voted = np.mean(votes[members] > 0)
        print(f"| {name} | {members.sum():,} | {kept:.1%} ({low:.1%} to {high:.1%}) | {voted:.1%} |")
    plot(options.plot, truths, votes, model.size, faint)


if __name__ == "__main__":
    main()
