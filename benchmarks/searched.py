"""Votes, periods and DMs against the truth, on what PRESTO, dspsr and riptide made of simulated beams."""

import csv
import io
import tarfile
from collections import defaultdict

import numpy as np

import psrvote
from common import REAL_DATA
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


def print_votes(model, folds):
    """The last column counts the pulsars that rank above 99 % of the pure noise."""
    rows, votes = [row for row, _ in folds], model.vote(psrvote.score(found for _, found in folds))
    programs, kinds = (np.array([row[name] for row in rows]) for name in ("program", "kind"))
    true_snr = np.array([float(row["true_snr"] or 0) for row in rows])
    theirs = np.array([float(row["fold_sigma"] or row["search_sigma"] or 0) for row in rows])
    is_interference = np.array([row["label"] == "0" for row in rows]) & (kinds != "noise")
    print("| Folded by | Noise with a vote | Beside interference, ten | S/N over 10, ten | Ranked by us; by it |")
    for program in sorted(set(programs)):
        own, noise = programs == program, (programs == program) & (kinds == "noise")
        samples = (noise, 1), (own & is_interference, 10), (own & (true_snr > 10), 10)
        cells = [f"{np.sum(votes.votes[chosen] >= least)} of {chosen.sum()}" for chosen, least in samples]
        above = [np.sum(x[own & (true_snr > 0)] > np.quantile(x[noise], 0.99)) for x in (votes.probability, theirs)]
        print(f"| {program} | {' | '.join(cells)} | {above[0]}; {above[1]} of {np.sum(own & (true_snr > 0))} |")
    print()


def main():
    model, errors, folds = psrvote.load_model(), defaultdict(list), searched_folds()
    print_votes(model, folds)
    pulsars = [(row, found) for row, found in folds if row["true_p"]]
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
