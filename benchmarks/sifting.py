"""Linking and ranking on simulated surveys: positions, links and orbits against the truth, and the time at scale.

The surveys are tables with no folds. The nets' log odds are drawn from each detection's S/N and kind.
"""

import argparse
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from common import REAL_DATA
from psrvote.columns import as_array, with_columns
from psrvote.nets import Committee
from psrvote.nets.folder import Card
from psrvote.run import open_run
from psrvote.scores.facts import FACTS
from psrvote.sifting import Signals, find_groups, load_catalogue, match_known
from psrvote.simulate import SurveyPlan, draw_detections
from psrvote.sky import directions
from whole_run import psrvote

CATALOGUE = REAL_DATA / "catalogues" / "psr_catalog.txt"


def with_merit(table: pa.Table, seed: int = 0) -> pa.Table:
    """With the log odds that nets might give, and the score that gives them in `merit_model`."""
    rng, is_interference = np.random.default_rng(seed), as_array(table["kind"].cast(pa.string())) == "interference"
    fold = np.minimum(1.6 * (as_array(table["snr"]) - 8.6), 12) + rng.normal(0, 1.8, len(table))
    fold[is_interference] = rng.normal(-7, 3.5, is_interference.sum())
    return with_columns(table, fold=fold, merit=np.sinh(fold.clip(-15, 15)))


def merit_model(folder: Path) -> Path:
    scaling = {"low": (-1e7,), "high": (1e7,), "centre": (0,), "width": (1,), "mean": (0,), "deviation": (1,)}
    layer = np.float32([[[1, bias]] for bias in np.linspace(-0.5, 0.5, 10)])
    Committee(Card(nets=10, columns=("merit",), scaling=scaling), (layer,)).save(folder)
    return folder


def write_survey(table: pa.Table, path: Path, first: int = 0) -> Path:
    names = np.char.add("candidate", np.arange(first, first + len(table)).astype(str))
    pq.write_table(with_columns(table.select(["merit", *FACTS]), path=names), path)
    return path


def run_on(plan: SurveyPlan, work: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The truth with each detection's `rank`, and the groups."""
    work = Path(tempfile.mkdtemp(dir=work))
    table = with_merit(draw_detections(plan, 1))
    model = merit_model(work / "model")
    psrvote(
        "run", write_survey(table, work / "survey.parquet"), "--out", work / "run", "--model", model, "--workers", 1
    )
    truth, listed = table.to_pandas(), open_run(work / "run").sifting.table.to_pandas()
    truth["rank"] = pd.Series(listed["rank"].to_numpy(), [int(path.split(b"candidate")[-1]) for path in listed.path])
    return truth, pd.read_csv(work / "run" / "groups.csv")


def of_each_pulsar(truth: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
    """Its truth, and the group that has its brightest detection."""
    brightest = truth[truth.label == 1].sort_values("snr").groupby("source").tail(1).dropna(subset="rank")
    return brightest.merge(groups, on="rank", suffixes=("", "_found"))


def print_positions(work: Path) -> None:
    print("| Overlap | Beams' elongation | Pulsars | Within 1σ (39 %) | Within 2σ (86 %) | Median error, in widths |")
    print("|--:|--:|--:|--:|--:|--:|")
    for overlap, elongation in (0.3, 1), (0.5, 1), (0.7, 1), (0.85, 1), (0.95, 1), (0.7, 1.5):
        pulsars = [{"count": 800, "snr": (8, 80)}]
        plan = SurveyPlan(
            fields=400,
            beams=61,
            overlap=overlap,
            beam_elongation=elongation,
            threshold_snr=6,
            pulsars=pulsars,
            noise=60_000,
        )
        found = of_each_pulsar(*run_on(plan, work)).dropna(subset="ra_error_deg")
        east = ((found.ra_deg_found - found.true_ra_deg + 180) % 360 - 180) * np.cos(np.radians(found.true_dec_deg))
        north = found.dec_deg_found - found.true_dec_deg
        x, y, rho = east / found.ra_error_deg, north / found.dec_error_deg, found.position_correlation
        squared = (x**2 - 2 * rho * x * y + y**2) / (1 - rho**2)
        error = np.median(np.hypot(east, north)) / plan.beam_width_deg
        shares = f"{np.mean(squared < 1):.0%} | {np.mean(squared < 4):.0%}"
        print(f"| {overlap} | {elongation} | {len(found)} | {shares} | {error:.3f} |", flush=True)


def print_links(work: Path) -> None:
    print(
        "\n| Pulsars, on 12 days in 7 beams | Count | Detections in the main group | Hidden behind another pulsar",
        end=" ",
    )
    print("| Called binaries | With an orbit | Orbits within 2 % |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, kind in {
        "Isolated, with harmonics": {"harmonics": 8},
        "Faint: S/N 5 to 7": {"snr": (5, 7)},
        "Binaries": {"binary_share": 1, "period_s": (0.002, 0.05)},
        "Double neutron stars": {
            "binary_share": 1,
            "period_s": (0.02, 0.2),
            "orbit_days": (0.1, 0.4),
            "companion_suns": 1.3,
        },
        "In clusters of 30, half in binaries": {
            "in_clusters": True,
            "binary_share": 0.5,
            "companion_suns": (0.02, 0.4),
            "days": 6,
        },
    }.items():
        pulsars = [{"count": 300, "snr": (9, 50)} | kind]
        plan = SurveyPlan(
            fields=100, clusters=10, days=12, beams=7, pulsars=pulsars, noise=200_000, shared_interference=20
        )
        truth, groups = run_on(plan, work)
        found, seen = of_each_pulsar(truth, groups), truth[truth.label == 1]
        together = np.mean(seen["rank"] == seen.source.map(found.set_index("source")["rank"]))
        right = np.abs(found.orbit_days / found.true_orbit_days - 1) < 0.02
        hidden = found["rank"].duplicated().sum()
        counts = hidden, found.why.str.contains("binary").sum(), found.orbit_days.count(), right.sum()
        print(f"| {name} | {len(found)} | {together:.1%} | {' | '.join(map(str, counts))} |", flush=True)


def survey_of(rows: int, seed: int = 0) -> pa.Table:
    """Of 13 beams and 130 candidates a beam, a fifth of them interference. Each field is observed twice."""
    fields = max(rows // 3400, 1)
    plan = SurveyPlan(
        fields=fields,
        field_spacing_deg=1.0,
        days=2,
        span_days=1000,
        beams=13,
        beam_width_deg=0.24,
        overlap=0.3,
        threshold_snr=6,
        pulsars=[{"count": max(fields // 5, 1), "harmonics": 8, "snr": (6, 200)}],
        noise=int(0.8 * rows),
        local_interference=rows // 104,
        shared_interference=100,
        shared_pointings=0.165,
    )
    return with_merit(draw_detections(plan, seed).select([*FACTS, "kind"]))


def print_scale(work: Path, rows: int) -> None:
    table, model = survey_of(rows), merit_model(work / "model")
    earlier = len(table) * 99 // 100
    step = 1_000_000
    inputs = [
        write_survey(table[at : min(at + step, earlier)], work / f"{at:09}.parquet", at)
        for at in range(0, earlier, step)
    ]
    tonight = write_survey(table[earlier:], work / "tonight.parquet", earlier)
    del table
    print(
        "\n| Command | Candidates | Listed | Linking, ranking and their tables, s | Driver, MiB | Largest worker, MiB |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name, more in ("The first", []), ("With the last 1 % of the survey", [tonight]), ("The same again", [tonight]):
        cost = psrvote("run", *inputs, *more, "--out", work / "run", "--model", model, "--catalogue", CATALOGUE)
        run = open_run(work / "run")
        sizes = f"{sum(run.counts):,} | {run.store.length('sifted'):,}"
        print(f"| {name} | {sizes} | {run.timings['shortlist']:.1f} | {cost.driver_mib:.0f} | {cost.worker_mib:.0f} |")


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


def group_every_pair(signals, _votes):
    """Brightest first, each candidate against all others at once, at ratios n and 1/n."""
    group = np.full(len(signals), -1)
    for head in np.argsort(-signals.snr):
        if group[head] < 0:
            ratio = np.maximum(signals.period_s / signals.period_s[head], signals.period_s[head] / signals.period_s)
            close = (np.abs(ratio / np.rint(ratio) - 1) < 1e-4) & (ratio < 16.5)
            group[close & (np.abs(signals.dm - signals.dm[head]) < 5) & (group < 0)] = head
    return group


def print_calls(*_) -> None:
    def seconds(function, *arguments):
        start = time.process_time()
        function(*arguments)
        return f"{time.process_time() - start:.3f}"

    catalogue = load_catalogue(CATALOGUE)
    print("\n| Method | Candidates | Matching, CPU s | Grouping, CPU s |\n|---|--:|--:|--:|")
    for name, match, group, rows in (
        ("", match_known, find_groups, 5000),  # Compiles.
        ("Every pair, in NumPy", match_every_pair, group_every_pair, 20_000),
        ("`match_known`, `find_groups`", match_known, find_groups, 20_000),
        ("`match_known`, `find_groups`", match_known, find_groups, 500_000),
    ):
        table = survey_of(rows)
        signals, votes = Signals.from_columns(table), 10 * (as_array(table["fold"]) > 0)
        times = f"{seconds(match, signals, catalogue)} | {seconds(group, signals, votes)}"
        if name:
            print(f"| {name} | {len(table):,} | {times} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=19_000_000)
    parts = {"positions": print_positions, "links": print_links, "calls": print_calls}
    parts["scale"] = lambda work: print_scale(work, options.rows)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
