"""Periods and DMs against the truth, on what PRESTO, dspsr and riptide made of simulated beams."""

import csv
import io
import tarfile
from collections import defaultdict

import numpy as np
from common import REAL_DATA

import psrvote
from psrvote.candidate import Frame
from psrvote.formats import parse
from psrvote.observatories import site_of, speed_towards

FRACTIONS = np.array([p / q for p in range(1, 9) for q in range(1, 9)])

TRUE_EPOCH_S = 33.2
"""The labels do not say when their periods hold. This is the middle of a beam's whole time series."""


def searched_folds():
    """Each fold's row of labels.csv, with its refined candidate."""
    with tarfile.open(REAL_DATA / "searched.tar.xz") as tar:
        files = {member.name.partition("/")[2]: tar.extractfile(member).read() for member in tar if member.isfile()}
    rows = csv.DictReader(io.StringIO(files["labels.csv"].decode()))
    return [(row, psrvote.refine(parse(files[row["path"]], row["path"]))) for row in rows]


def errors_in_sigmas(found, row, neighbours):
    """Of the period and the DM. A fold that shows a harmonic of a far brighter pulsar of its beam is of that one."""
    period_s = found.period_s + (found.p_dot or 0) * (TRUE_EPOCH_S - found.duration_s / 2)
    if found.frame == Frame.TOPOCENTRIC:
        period_s *= 1 + speed_towards(site_of(found.telescope), found.mjd, found.ra_deg, found.dec_deg)
    brighter = [other for other in neighbours if float(other["true_snr"]) > 3 * float(row["true_snr"])]
    candidates = [(period_s - float(row["true_p"]), row)]
    candidates += [(period_s - float(other["true_p"]) * ratio, other) for other in brighter for ratio in FRACTIONS]
    error_s, truth = min(candidates, key=lambda pair: abs(pair[0]))
    dm_error = found.dm - float(truth["true_dm"])
    return error_s / (found.period_sigma_s or np.nan), dm_error / (found.dm_sigma or np.nan), truth is not row


def main():
    model, errors = psrvote.load_model(), defaultdict(list)
    pulsars = [(row, found) for row, found in searched_folds() if row["true_p"]]
    for row, found in pulsars:
        if model.vote(psrvote.score([found])).votes[0]:
            neighbours = [other for other, _ in pulsars if other["beam"] == row["beam"]]
            for program in row["program"], "all":
                errors[program].append(errors_in_sigmas(found, row, neighbours))
    print(
        "| Folded by | With a vote | Periods within 3σ | DMs within 3σ | Of a brighter pulsar |\n|---|--:|--:|--:|--:|"
    )
    for program, rows in sorted(errors.items(), reverse=True):
        *sigmas, brighter = np.array(rows).T
        shares = [f"{np.sum(np.abs(each) < 3)} of {np.isfinite(each).sum()}" for each in sigmas]
        print(f"| {program} | {len(rows)} | {' | '.join(shares)} | {brighter.sum():.0f} |")


if __name__ == "__main__":
    main()
