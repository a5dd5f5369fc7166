"""Matching and grouping at survey scale, beside the usual recipes, which compare every pair."""

import argparse
import time
from dataclasses import replace
from fractions import Fraction

import numpy as np

from common import REAL_DATA
from psrvote.sifting import Signals, find_groups, load_catalogue, match_known
from psrvote.sky import directions

BEAMS, SIGNALS_A_POINTING = 13, 40


def survey(count, rng):
    """Parkes-like pointings, with the source behind each candidate and whether it is interference.

    A third of the candidates are pulsars with harmonics and detections next door. A third are interference,
    in every beam of a pointing or at one of 20 periods all over the sky. The rest are unrelated signals.
    """
    pointings = max(count // SIGNALS_A_POINTING, 1)
    pulsars, bursts = count // 12, count // (6 * BEAMS)
    singles = count - 4 * pulsars - BEAMS * bursts
    source = np.repeat(np.arange(pulsars + bursts + singles), [4] * pulsars + [BEAMS] * bursts + [1] * singles)
    sources = source[-1] + 1
    period, dm = np.exp(rng.normal(-1.5, 1.6, sources)), rng.uniform(10, 600, sources)
    snr, interference = 7 + rng.exponential(6, sources), np.zeros(sources, bool)
    snr[:pulsars] *= 3
    birdies = slice(sources - count // 6, sources)
    interference[pulsars : pulsars + bursts] = interference[birdies] = True
    period[birdies] = 0.02 / rng.integers(1, 21, count // 6) * rng.uniform(0.9999, 1.0001, count // 6)
    dm[birdies] = rng.uniform(0, 3, count // 6)

    ratio, gain, beam = np.ones(count), np.ones(count), rng.integers(BEAMS, size=sources)[source]
    ratio[: 4 * pulsars] = np.tile([1, 1 / 2, 2 / 3, 1], pulsars)
    gain[: 4 * pulsars] = np.tile([1, 0.7, 0.4, 0.3], pulsars)
    beam[: 4 * pulsars] = np.tile([0, 0, 0, 1], pulsars)
    beam[4 * pulsars : 4 * pulsars + BEAMS * bursts] = np.tile(np.arange(BEAMS), bursts)
    offset, angle = 0.48 * (beam > 0) + 0.36 * (beam > 6), np.pi / 3 * beam + np.pi / 6 * (beam > 6)
    pointing = rng.integers(pointings, size=sources)[source]
    dec = np.degrees(np.arcsin(rng.uniform(-0.98, 0.17, pointings)))[pointing]
    ra = rng.uniform(0, 360, pointings)[pointing]
    period = period[source] * ratio
    signals = Signals(
        period_s=period * (1 + rng.normal(0, 0.02, count) * period / 560),
        dm=dm[source] + rng.normal(0, 0.3, count),
        ra_deg=ra + offset * np.cos(angle) / np.cos(np.radians(dec)),
        dec_deg=dec + offset * np.sin(angle),
        mjd=55_000 + pointing * 600 / 86_400,
        duration_s=np.full(count, 560.0),
        low_mhz=np.full(count, 1194.0),
        high_mhz=np.full(count, 1570.0),
        snr=snr[source] * gain * rng.uniform(0.8, 1.2, count),
        duty_cycle=rng.uniform(0.02, 0.15, sources)[source],
    )
    return signals, source, interference[source]


def match_every_pair(signals, catalogue):
    """For each candidate: the angle to every pulsar, then the nearest fraction for those within a degree."""
    there = directions(catalogue.ra_deg, catalogue.dec_deg)
    found = 0
    for here, period, dm in zip(signals.directions(), signals.period_s, signals.dm, strict=True):
        for pulsar in np.flatnonzero(there @ here > np.cos(np.radians(1))):
            ratio = period * catalogue.frequency_hz[pulsar]
            close = abs(Fraction(ratio).limit_denominator(16) / ratio - 1) < 5e-4
            found += close and abs(dm - catalogue.dm[pulsar]) < 5
    return found


def group_every_pair(signals):
    """Brightest first, each candidate against all others at once, at ratios n and 1/n."""
    group = np.full(len(signals), -1)
    for head in np.argsort(-signals.snr):
        if group[head] < 0:
            ratio = np.maximum(signals.period_s / signals.period_s[head], signals.period_s[head] / signals.period_s)
            close = (np.abs(ratio / np.rint(ratio) - 1) < 1e-4) & (ratio < 16.5)
            group[close & (np.abs(signals.dm - signals.dm[head]) < 5) & (group < 0)] = head
    return group


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def print_speed(sizes, baseline_size, rng):
    catalogue = load_catalogue(REAL_DATA / "catalogues" / "psr_catalog.txt")
    small, *_ = survey(baseline_size, rng)
    match_known(small, catalogue), find_groups(small, np.ones(baseline_size, int))  # Compiles.
    print("| Method | Candidates | Matching (CPU s) | Grouping (CPU s) |\n|---|---|---|---|")
    matching, grouping = seconds(match_every_pair, small, catalogue), seconds(group_every_pair, small)
    print(f"| every pair, in NumPy | {baseline_size:,} | {matching:.3f} | {grouping:.3f} |")
    cases = [("psrvote", survey(size, rng)[0]) for size in (baseline_size, *sizes)]
    middle = cases[1][1]
    one_beam = {name: np.full(len(middle), getattr(middle, name)[0]) for name in ("ra_deg", "dec_deg", "mjd")}
    cases.append(("psrvote, all in one beam", replace(middle, **one_beam)))
    for name, signals in cases:
        matching = seconds(match_known, signals, catalogue)
        grouping = seconds(find_groups, signals, np.ones(len(signals), int))
        print(f"| {name} | {len(signals):,} | {matching:.3f} | {grouping:.3f} |")


def print_accuracy(sizes, rng):
    print("\n| Candidates | Pulsars' other detections joined | Sky signals under a stranger", end=" ")
    print("| Interference flagged | Sky signals flagged |\n|---|---|---|---|---|")
    for size in sizes:
        signals, source, interference = survey(size, rng)
        groups = find_groups(signals, np.ones(size, int))
        of_pulsars = groups.group[: size // 12 * 4].reshape(-1, 4)
        shares = (
            np.mean(of_pulsars[:, 1:] == of_pulsars[:, :1]),
            np.mean((source[groups.best] != source)[~interference]),
            np.mean(groups.many_beams[interference]),
            np.mean(groups.many_beams[~interference]),
        )
        print(f"| {size:,} |", " | ".join(f"{100 * share:.2f} %" for share in shares), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--baseline-size", type=int, default=20_000)
    options = parser.parse_args()
    print_speed(options.sizes, options.baseline_size, np.random.default_rng(1))
    print_accuracy([40_000, options.sizes[0]], np.random.default_rng(2))
