"""Whether ranking by the whole survey finds pulsars and loses none. Every figure comes from a run's own tables."""

import argparse
import re
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from common import REAL_DATA
from psrvote.sifting import load_catalogue
from psrvote.simulate import SurveyPlan, write_detections
from whole_run import psrvote

ATNF = REAL_DATA / "catalogues" / "psr_catalog.txt"
PRIOR = 1e-4
LIKED = "HR_1946-51_0851"  # A presumed non-pulsar with an S/N of 8 and ten votes.

FAINT = {"count": 10, "snr": 5.5, "days": 5}
DECOYS = {"days": 8, "decoys": 2400, "decoy_snr": 5.5, "threshold_snr": 1}
AMONG_DECOYS = {
    "isolated, in one field": {"fields": 1, "pulsars": [FAINT]},
    "isolated, in ten fields": {"fields": 10, "pulsars": [FAINT]},
    "binaries, in one field": {"fields": 1, "pulsars": [FAINT | {"binary_share": 1, "period_s": (0.002, 0.03)}]},
}
INTERFERENCE = {"local_interference": 60, "shared_interference": 12}
WITHOUT_PULSARS = {
    "noise": {"fields": 3, "days": 8, "beams": 7, "noise": 4000, "threshold_snr": 6},
    "noise in a cluster's search": {"fields": 1, "days": 8, "noise": 4000, "clusters": 1, "cluster_search_range": 0.05},
    "noise and interference": {"fields": 8, "days": 5, "beams": 7, "noise": 3000, **INTERFERENCE},
    "interference in one field": {"fields": 1, "days": 8, "beams": 7, "noise": 3000, **INTERFERENCE},
}


def ranked(run, *arguments):
    """A run's candidates by path, each with its group's `rank` and `log_odds`. One in no listed group comes last."""
    psrvote("run", *arguments, "--out", run, "--workers", 1)
    psrvote("export", run, "--out", run / "all.csv")
    groups = pd.read_csv(run / "groups.csv", usecols=["group", "log_odds", "why"], dtype={"group": str})
    table = pd.read_csv(run / "all.csv", dtype={"group": str}).merge(groups, "left", on="group")
    return table.fillna({"rank": np.inf, "log_odds": -np.inf}).set_index("path")


def simulated(folder, settings, seed):
    """The ranked candidates of a simulated survey, with their `source` and `label`."""
    if not (folder / "truth.csv").exists():
        write_detections(folder, SurveyPlan(**settings), seed)
    truth = pd.read_csv(folder / "truth.csv", usecols=["path", "source", "label", "kind"])
    truth.index = [str(folder / path) for path in truth.pop("path")]
    return ranked(folder / "run", folder / "folds").join(truth)


def decoys(work, seeds):
    print("| Pulsars of S/N 5.5 on five days | In the best 20 groups | In the best 20 folds | In one group |")
    for number, (name, settings) in enumerate(AMONG_DECOYS.items()):
        counts = np.zeros(4, int)
        for seed in seeds:
            table = simulated(work / f"decoys{number}-{seed}", DECOYS | settings, seed)
            table["alone"] = table.probability.rank(ascending=False, method="first")
            pulsars = table[table.label == 1].groupby("source")
            is_whole = (pulsars["rank"].max() == pulsars["rank"].min()) & (pulsars["rank"].max() < np.inf)
            counts += [len(pulsars), sum(pulsars["rank"].min() <= 20), sum(pulsars.alone.min() <= 20), sum(is_whole)]
        print(f"| {name} | {counts[1]} of {counts[0]} | {counts[2]} | {counts[3]} |", flush=True)


def no_pulsars(work, seeds):
    levels = np.array([-6, -4, -2, 0, 2])
    print("| No pulsar: groups found (promised at most) | Candidates |", *(f"Over {level} |" for level in levels))
    for number, (name, settings) in enumerate(WITHOUT_PULSARS.items()):
        tables = [simulated(work / f"empty{number}-{seed}", settings, seed) for seed in seeds]
        odds = np.concatenate([table.drop_duplicates("group").log_odds for table in tables])
        count = sum(map(len, tables))
        cells = (f"{np.sum(odds > level)} ({count * PRIOR * np.exp(-level):.3g}) |" for level in levels)
        print(f"| {name} | {count:,} |", *cells, flush=True)


def real_files(work):
    """By path, the `label` and `name` of each real file that was made from a plot, and its name's place."""
    rows, catalogue = [], load_catalogue(ATNF)
    for archive in "discoveries", "non-pulsars", "ghrss-interference":
        with tarfile.open(REAL_DATA / f"{archive}.tar.gz") as tar:
            tar.extractall(work / "real", filter="data")
        for path in sorted((work / "real" / archive).rglob("*.phcx")):
            row = {"path": str(path), "name": path.stem, "label": int(archive == "discoveries")}
            if found := re.match(r"(?:J|HR_)(\d\d)(\d\d)([+-])(\d\d)(\d\d)?", path.stem):
                hours, minutes, sign, degrees, arcminutes = found.groups("30")
                row["ra"] = 15 * (int(hours) + (int(minutes) + 0.5) / 60)
                row["dec"] = float(sign + "1") * (int(degrees) + int(arcminutes) / 60)
            row["in_cluster"] = bool(re.fullmatch(r"J\d{4}[+-]\d{4}[A-Za-z]+", path.stem))
            mates = [at for at, name in enumerate(catalogue.names) if row["in_cluster"] and name[:10] == path.stem[:10]]
            if mates:
                row["ra"], row["dec"] = np.median(catalogue.ra_deg[mates]), np.median(catalogue.dec_deg[mates])
            rows.append(row)
    return pd.DataFrame(rows).set_index("path")


def real_run(folder, files, struck=()):
    """The ranked `files`, of which the run is told the places that they have. `struck` is None for no catalogue."""
    folder.mkdir(exist_ok=True)
    files.reindex(columns=["ra", "dec"]).to_csv(folder / "files.csv")
    options = []
    if struck is not None:
        kept = (line for line in ATNF.read_text().splitlines() if not {*line.split(";")[1:4]} & {*struck})
        (folder / "catalogue.txt").write_text("\n".join(kept))
        options = ["--catalogue", folder / "catalogue.txt"]
    table = ranked(folder / "run", folder / "files.csv", *options).join(
        files.drop(columns=["ra", "dec"], errors="ignore")
    )
    false = table[table.label == 0]
    table["passed_by"] = [np.sum(false["rank"] <= rank) for rank in table["rank"]]
    table["passed_alone_by"] = [np.sum(false.probability >= probability) for probability in table.probability]
    return table


def clusters(work, _):
    files = real_files(work).query("in_cluster or label == 0")
    members, rng = files[files.in_cluster], np.random.default_rng(1)
    crowded = files.copy()
    crowded.loc[files.label == 0, ["ra", "dec"]] = rng.choice(members[["ra", "dec"]], np.sum(files.label == 0))
    print(
        "| Non-pulsars | Their number | Cluster discoveries above all but 0.3 % | By their folds alone | Called known |"
    )
    for number, (name, placed) in enumerate({"in their own pointings": files, "in the clusters": crowded}.items()):
        table = real_run(work / f"clusters{number}", placed, members.name)
        found, allowed = table[table.label == 1], int(0.003 * np.sum(table.label == 0))
        above, alone = np.sum(found.passed_by <= allowed), np.sum(found.passed_alone_by <= allowed)
        known = np.sum(found.status.isin(["known", "probably known"]))
        print(f"| {name} | {np.sum(table.label == 0)} | {above} of {len(found)} | {alone} | {known} |")
        name_pulsars(found[found.passed_by > allowed])


def crowding(work, _):
    files = real_files(work)
    # The real periods that recur get few votes, so a fold with ten is also copied into two other pointings.
    text = Path(files.index[files.name == LIKED][0]).read_text()
    for pointing, factor in ("HR_0026-52", 1 + 3e-5), ("HR_1623-42", 1 - 4e-5):
        period_s = re.search(r"Period[^>]*>([^<]+)", text)[1]
        (path := work / "real" / f"{pointing}.phcx").write_text(text.replace(period_s, f"{float(period_s) * factor}"))
        files.loc[str(path)] = files[files.name.str.startswith(pointing)].iloc[0]
        files.loc[str(path), "name"] = f"{pointing}_copy"
    table = real_run(work / "crowding", files, files.name[files.label == 1])
    found, gmrt = table[table.label == 1], table[table.name.str.startswith("HR_")]
    is_planted = (gmrt.name == LIKED) | gmrt.name.str.endswith("copy")
    pointings = np.array([gmrt.name.str[:10][np.abs(gmrt.period_s / p - 1) < 1e-4].nunique() for p in gmrt.period_s])
    crowds = {"real": gmrt[(pointings >= 3) & (gmrt.snr < 15) & ~is_planted], "copied": gmrt[is_planted]}
    print(f"| Faint periods in three pointings | Folds | Of {len(found)} discoveries, above them all | Alone |")
    for name, crowd in crowds.items():
        above, alone = np.sum(found["rank"] < crowd["rank"].min()), np.sum(found.probability > crowd.probability.max())
        print(f"| {name} | {len(crowd)} | {above} | {alone} |")


def no_loss(work, _):
    plots = real_files(work)
    labelled = pd.read_csv(REAL_DATA / "candidates" / "labels.csv").query("note not in ('faint', 'harmonic')")
    labelled.index = pd.Index([str(REAL_DATA / "candidates" / path) for path in labelled.path], name="path")
    everything = pd.concat([plots, labelled.assign(name=labelled.path)[["name", "label"]]])
    runs = {
        "all real files, with a catalogue": (everything, plots.name[plots.label == 1]),
        "with none": (everything, None),
        "those with no position or date": (plots[["name", "label"]], plots.name[plots.label == 1]),
    }
    print("| Run | Pulsars | Passed by at most 2 non-pulsars | By their folds alone | Notably worse |")
    for number, (name, (files, struck)) in enumerate(runs.items()):
        found = real_run(work / f"loss{number}", files, struck).query("label == 1")
        worse = found[found.passed_by > 2 * found.passed_alone_by + 2]
        counts = len(found), np.sum(found.passed_by <= 2), np.sum(found.passed_alone_by <= 2), len(worse)
        print(f"| {name} |", *(f"{count} |" for count in counts))
        name_pulsars(worse)


def name_pulsars(table):
    for row in table.itertuples():
        print(
            f"    {row.name}, S/N {row.snr:.1f}: passed by {row.passed_by}, alone by {row.passed_alone_by}; {row.why}"
        )


def main():
    checks = {check.__name__: check for check in (decoys, no_pulsars, clusters, crowding, no_loss)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=checks, default=checks)
    parser.add_argument("--seeds", nargs="+", type=int, default=[4, 5, 6], help="each gives other simulated surveys")
    parser.add_argument("--keep", type=Path, help="a folder in which the surveys and runs stay, to be used again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (work := Path(options.keep or scratch).resolve()).mkdir(parents=True, exist_ok=True)
        for name in options.only:
            checks[name](work, options.seeds)
            print()


if __name__ == "__main__":
    main()
