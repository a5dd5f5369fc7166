"""Refining against the truth: the S/N that it reports, and how often the true values lie within its uncertainties."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import psrvote

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from injecting import Injection, in_rows, in_scintle

TRIALS = 500
PULSARS = {
    "S/N 8": Injection(8),
    "S/N 12": Injection(12),
    "S/N 12, duty cycle 2 %": Injection(12, 0.02, shape=(32, 16, 128)),
    "S/N 12, duty cycle 30 %": Injection(12, 0.3),
    "S/N 30": Injection(30),
    "S/N 30, 8 × 8 cells": Injection(30, shape=(8, 8, 32), duty_cycle=0.1),
    "S/N 1,000": Injection(1000),
    "S/N 20,000": Injection(20_000),
    "S/N 100, on for a tenth of the time": Injection(100, gains=in_rows([14, 15, 16])),
    "S/N 100, in one scintle": Injection(100, gains=in_scintle(12, 5)),
    "S/N 20, four bins to a sample": Injection(20, 0.1, averaged=4, shape=(32, 16, 128)),
}


def outcome(pulsar, form, seed):
    offsets = np.random.default_rng([1, seed]).uniform(-1, 1, 3) * (pulsar.duty_cycle / 3 if form == "phcx" else 0.3)
    pulsar = replace(pulsar, **dict(zip(("drift", "bend", "sweep"), offsets, strict=True)))
    found = psrvote.refine(getattr(pulsar, f"as_{form}")(seed))
    errors = found.period_s - pulsar.true_period_s, (found.p_dot or 0) - pulsar.true_p_dot, found.dm - pulsar.true_dm
    sigmas = np.array([found.period_sigma_s, found.p_dot_sigma, found.dm_sigma], float)
    return found.snr / pulsar.snr, *np.where(np.isnan(sigmas), np.nan, np.abs(errors) < sigmas)


def main():
    print(f"{TRIALS} trials each. Cubes are off by up to 0.3 turn, and panels by a third of the pulse.\n")
    print("| Pulsar | Format | S/N over true (5 to 95 %) | Within 1σ, %: P | Ṗ | DM |\n|---|---|---|--:|--:|--:|")
    for name, pulsar in PULSARS.items():
        for form in "pfd", "psrfits", "phcx":
            ratios, *within = np.array([outcome(pulsar, form, seed) for seed in range(TRIALS)]).T
            low, middle, high = np.percentile(ratios, [5, 50, 95])
            shares = " | ".join(f"{100 * np.nanmean(each):.0f}" for each in within)
            print(f"| {name} | {form} | {middle:.2f} ({low:.2f} to {high:.2f}) | {shares} |")


if __name__ == "__main__":
    main()
