"""Refining beside PSRCHIVE's pdmp, on the same archives: real pulsars' folds, made rough and converted by pam.

The gain in S/N is of period and DM alone. Each solution is applied to the uncleaned cube, and measured alike.
"""

import argparse
import re
import resource
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import psrvote
from common import real_pulsars
from psrfits import run, seconds
from psrvote.candidate import DISPERSION
from psrvote.scores.examining import as_it_is

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from spoiling import Change, delayed, spoilt_pfd

_BEST = r"Best {}.*?Correction.*?= *(\S+) +Error.*?= *(\S+)"


def pdmp(prefix, archive):
    """Its corrections and errors in ms and DM, and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    text = run(prefix, "pdmp", "-f", "-g", "/null", archive, cwd=archive.parent)
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    corrections = np.array([re.search(_BEST.format(name), text).groups() for name in ("TC Period", "DM")], float)
    return *corrections.T, spent


def snr_at(candidate, period_ms, dm):
    """With these corrections."""
    parts, period = len(candidate.subints), candidate.period_s
    in_time = (np.arange(parts) + 0.5) / parts * candidate.duration_s * period_ms / 1000 / period**2
    cube = delayed(
        candidate.cube.profiles, -(in_time[:, None] + DISPERSION * dm / period / candidate.frequencies_mhz**2)
    )
    return as_it_is(replace(candidate, subints=cube.sum(axis=1), subbands=cube.sum(axis=0))).snr


def compare(prefix, archive):
    candidate = psrvote.read(archive)
    found = psrvote.refine(candidate)
    ours = np.array([1000 * (found.period_s * found.file_pulses - found.file_period_s), found.dm - found.file_dm])
    theirs, errors, spent = pdmp(prefix, archive)
    sigmas = np.array([1000 * found.period_sigma_s, found.dm_sigma])
    steps = lambda _: psrvote.refine(candidate), lambda path: psrvote.refine(psrvote.read(path))
    times = [min(seconds(step, archive) for _ in range(10)) for step in steps]
    apart = np.abs(ours - theirs) / np.hypot(errors, sigmas)
    return *(snr_at(candidate, *each) for each in ((0, 0), theirs, ours)), *apart, spent, *times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--psrchive", required=True, help="its prefix")
    prefix = parser.parse_args().psrchive
    rng, rows = np.random.default_rng(0), []
    print("| S/N as folded | pdmp's | Ours | Period apart, errors | DM apart | pdmp, s | Refining | With reading |")
    with tempfile.TemporaryDirectory() as scratch:
        fold = Path(scratch, "rough.pfd")
        for path in (each for each in real_pulsars() if each.suffix == ".pfd"):
            drift, sweep = rng.uniform(0.1, 0.4, 2) * rng.choice([-1, 1], 2)
            fold.write_bytes(spoilt_pfd(path, Change(drift=drift, sweep=sweep), rng))
            run(prefix, "pam", "-a", "PSRFITS", "-e", "sf", fold)
            rows.append(compare(prefix, fold.with_suffix(".sf")))
            print("| " + " | ".join(f"{value:.3g}" for value in rows[-1]) + " |", flush=True)
    before, theirs, ours, period, dm, peer, refining, reading = np.array(rows).T
    print(f"\nWithin the errors: {np.sum(period <= 1)} periods and {np.sum(dm <= 1)} DMs of {len(rows)}")
    gains = ((ours - before) / (theirs - before))[theirs > before]
    print(f"Share of pdmp's gain in S/N, in the {len(gains)} where it gains: median {np.median(gains):.1%}, ", end="")
    print(f"least {gains.min():.1%}, {np.sum(gains >= 0.95)} at 95 % or more")
    print(f"Speed: {np.median(peer / refining):,.0f}×, or {np.median(peer / reading):,.0f}× with reading (medians)")


if __name__ == "__main__":
    main()
