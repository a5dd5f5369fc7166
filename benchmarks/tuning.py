"""`psrvote train RUN` on runs of 500 to a million in which real pulsars lie hidden, with no catalogue.

Half of the pulsars are in the run, and half stay outside it. The real non-pulsars are filled up with copies, whose
scores are jittered and whose periods and pointings are made up. So are the birdies: copies of a non-pulsar with a vote,
at one period in many pointings. The first run has none of that, only the candidates as their files give them.
"""

import argparse
import csv
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import psrvote
from accuracy import is_set_aside
from common import REAL_DATA
from psrvote.inputs import read_candidates
from psrvote.nets.birdies import Birdies
from psrvote.scores.facts import FACTS, facts_of
from whole_run import psrvote as command

SHIPPED = psrvote.load_model()
COLUMNS = list(SHIPPED.columns)
KEPT_FACTS = ["ra_deg", "dec_deg", "mjd", "duration_s", "low_mhz", "high_mhz"]
PULSARS = "discoveries.tar.gz", "narrow-band.tar.xz"
OTHERS = "ghrss-interference.tar.gz", "non-pulsars.tar.gz", "effelsberg.tar.xz"
HEADINGS = (
    "| Run | Labels | Birdies | Hidden pulsars | Pulsars outside | Of both, the real ones "
    "| Lost the last vote (by the nets alone) | Lost any | Unlabelled non-pulsars | Birdies on a later night | Cost |"
)


def labelled_candidates(work):
    """Each one's path, whether it is a pulsar, whether its beam was simulated, and itself."""
    for name in *PULSARS, *OTHERS:
        yield from (
            (path, name in PULSARS, False, candidate) for path, candidate in read_candidates([REAL_DATA / name])
        )
    with tarfile.open(REAL_DATA / "searched.tar.xz") as archive:
        archive.extractall(work, filter="data")
    for labels in REAL_DATA / "candidates" / "labels.csv", next(work.rglob("labels.csv")):
        with labels.open() as file:
            for row in csv.DictReader(file):
                if row.get("note") not in ("faint", "harmonic"):
                    is_searched = "program" in row and not row["path"].startswith("real/")
                    yield row["path"], row["label"] == "1", is_searched, psrvote.read(labels.parent / row["path"])


def real_rows(work):
    rows = []
    for path, is_pulsar, is_searched, candidate in labelled_candidates(work):
        refined = psrvote.refine(candidate)
        facts = dict(zip(FACTS, facts_of(refined), strict=True))
        scores = dict(zip(COLUMNS, psrvote.score([refined], refine=False)[0], strict=False))
        about = {"is_pulsar": is_pulsar, "is_searched": is_searched, "set_aside": is_set_aside(path)}
        rows.append(scores | {name: facts[name] for name in KEPT_FACTS} | about)
    return pd.DataFrame(rows).astype(dict.fromkeys(KEPT_FACTS, float))


def votes(model, rows):
    return model.vote(rows[COLUMNS].to_numpy()).votes.astype(int)


def copies(rows, count, random):
    """With all scores but the period's off by 2 %."""
    made = rows.iloc[random.integers(len(rows), size=count)].reset_index(drop=True)
    jittered = [name for name in COLUMNS if name not in ("log_period", "has_dm")]
    made[jittered] = made[jittered].to_numpy(np.float32) * (
        1 + 0.02 * random.standard_normal((count, len(jittered)), "f")
    )
    return made


def pointed(rows, pointings, random):
    """Each in one of so many pointings, which are ten minutes apart and spread over the southern sky."""
    number = random.integers(pointings, size=len(rows))
    return rows.assign(ra_deg=number * 137.508 % 360, dec_deg=-5 - number * 43.3 % 60, mjd=60_000 + number / 144)


def birdie(seed_row, count, pointings, scatters, random):
    rows = pointed(copies(seed_row, count, random), pointings, random)
    rows["log_period"] += random.uniform(-1e-4, 1e-4, count) / np.log(10)
    return rows.assign(dm=rows.dm * random.uniform(0.3, 3, count)) if scatters else rows


def seen_again(pulsars, random):
    """A third of them on seven more days, and another third in 25 more beams."""
    again = []
    for place in range(len(pulsars)):
        if count := (0, 7, 25)[place % 3]:
            rows = copies(pulsars.iloc[[place]], count, random)
            rows["mjd"] += np.arange(1, count + 1) * (count == 7)
            rows["dec_deg"] += random.normal(0, 0.01, count) * (count == 25)
            again.append(rows)
    return pd.concat(again)


def made_up_survey(hidden, others, size, random):
    """A run's rows, and further folds of its birdies from a later night."""
    pointings, voted = max(size // 200, 20), others[votes(SHIPPED, others) > 0]
    hidden = pointed(hidden, pointings, random)
    parts, later = [hidden, seen_again(hidden if size > 2000 else hidden[:6], random)], []
    for number in range(round(size**0.5 / 10)):
        row = voted.sample(random_state=random)
        row = row.assign(log_period=row.log_period + random.normal(0, 0.05))
        parts.append(birdie(row, round(size**0.5 / 5) + 10, pointings, number % 2, random))
        later.append(birdie(row, 20, pointings, number % 2, random))
    room = size - sum(map(len, parts))
    parts.append(pointed(others.sample(min(room, len(others)), random_state=random), pointings, random))
    filling = pointed(copies(others, room - len(parts[-1]), random), pointings, random)
    filling["log_period"] += random.normal(0, 0.1, len(filling))
    return pd.concat([*parts, filling], ignore_index=True), pd.concat(later)


def change(tuned, rows, levels=(SHIPPED.size, 1)):
    """Those with at least so many votes, before and after."""
    before, after = votes(SHIPPED, rows), votes(tuned, rows)
    return "; ".join(f"{np.sum(before >= least):,} → {np.sum(after >= least):,}" for least in levels)


def measure(work, name, rows, hidden, outside, unseen, random):
    """Two rows of the table: with no labels, and with up to 100 of the run's non-pulsars with a vote labelled."""
    rows = rows.assign(path=[f"/survey/{number}" for number in range(len(rows))])
    rows.drop(columns=["is_pulsar", "is_searched", "set_aside"]).to_parquet(table := work / f"{len(rows)}.parquet")
    command("run", table, "--out", run := work / f"run{len(rows)}", "--workers", 1)
    others, pulsars = rows[~rows.is_pulsar], pd.concat([hidden, outside])
    voted, before = others[votes(SHIPPED, others) > 0], votes(SHIPPED, pulsars)
    for count in 0, min(100, len(voted) // 2):
        if count:
            labelled = voted.sample(count, random_state=random)
            labelled.assign(verdict="noise")[["path", "verdict"]].to_csv(run / "labels.csv", index=False)
            others = others.drop(labelled.index)
        cost = command("train", run, "--out", work / "tuned")
        tuned = psrvote.load_model(work / "tuned")
        bare = replace(tuned, earlier=(), birdies=Birdies())
        lost = [np.sum((before > 0) & (votes(model, pulsars) == 0)) for model in (tuned, bare)]
        cells = [name, count, len(tuned.birdies), change(tuned, hidden), change(tuned, outside)]
        cells += [change(tuned, pulsars[~pulsars.is_searched]), f"{lost[0]} ({lost[1]})"]
        cells += [np.sum(votes(tuned, pulsars) < before), change(tuned, others, (SHIPPED.size, 2, 1))]
        cells += [
            change(tuned, unseen, (SHIPPED.size, 2)) if len(unseen) else "",
            f"{cost.cpu_s:.0f} s, {cost.driver_mib:,.0f} MiB",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set-aside", action="store_true", help="the half that must not guide any choice")
    parser.add_argument("--sizes", type=int, nargs="*", default=[500, 10_000, 100_000, 1_000_000])
    parser.add_argument("--cache", type=Path, help="a Parquet file in which to keep the real candidates' scores")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work, random = Path(scratch), np.random.default_rng(int(options.set_aside))
        cache = options.cache or work / "real.parquet"
        if not cache.exists():
            real_rows(work).to_parquet(cache)
        real = pd.read_parquet(cache)
        real = real[real.set_aside == options.set_aside]
        pulsars, others = real[real.is_pulsar], real[~real.is_pulsar]
        before = votes(SHIPPED, pulsars)
        doubtful = np.sum((before > 0) & (before < SHIPPED.size))
        print(f"{len(pulsars)} pulsars, {doubtful} of them with some votes but not all; {len(others)} non-pulsars")
        print(f"Of simulated beams: {pulsars.is_searched.sum()} and {others.is_searched.sum()}\n")
        pulsars = pulsars.iloc[np.argsort(before, kind="stable")]
        hidden, outside = pulsars[::2], pulsars[1::2]
        print(HEADINGS)
        measure(work, "As they are", pd.concat([hidden, others]), hidden, outside, [], random)
        for size in options.sizes:
            rows, later = made_up_survey(hidden, others, size, random)
            measure(work, f"{len(rows):,}", rows, hidden, outside, later, random)


if __name__ == "__main__":
    main()
