"""How many real pulsars get their names, how many other signals get one, and whether `chance` is honest."""

import argparse
import csv
from dataclasses import replace

import numpy as np

import psrvote
from common import REAL_DATA
from psrvote.inputs import read_candidates
from psrvote.sifting import Signals, load_catalogue
from psrvote.sifting.known import SECURE_CHANCE
from psrvote.sifting.matching import match_all
from psrvote.sky import directions

GALACTIC_CENTRE, GALACTIC_POLE = directions(np.array([266.405, 192.859]), np.array([-28.936, 27.128]))


def moved_into_the_plane(signals, rng):
    """At random places within 5° of the Galactic plane."""
    longitude = rng.uniform(0, 2 * np.pi, (len(signals), 1))
    latitude = np.radians(rng.uniform(-5, 5, (len(signals), 1)))
    in_plane = np.cos(longitude) * GALACTIC_CENTRE + np.sin(longitude) * np.cross(GALACTIC_POLE, GALACTIC_CENTRE)
    x, y, z = (np.cos(latitude) * in_plane + np.sin(latitude) * GALACTIC_POLE).T
    return replace(signals, ra_deg=np.degrees(np.arctan2(y, x)) % 360, dec_deg=np.degrees(np.arcsin(z)))


def beside_known_pulsars(signals, catalogue, rng):
    """New pulsars in the worst place: in a known one's beam, with its DM to within a half."""
    host = rng.choice(np.flatnonzero(catalogue.dm > 0), len(signals))
    return replace(
        signals,
        ra_deg=catalogue.ra_deg[host],
        dec_deg=catalogue.dec_deg[host],
        dm=catalogue.dm[host] * rng.uniform(0.5, 1.5, len(signals)),
        period_s=signals.period_s * rng.uniform(0.7, 1.3, len(signals)),
    )


def in_clusters(signals, catalogue, rng):
    """New millisecond pulsars of S/N 7 to 15, each at a cluster pulsar's place, and near its DM and its period."""
    members = [at for at, name in enumerate(catalogue.names) if name in catalogue.clusters and catalogue.dm[at] > 0]
    host = rng.choice(members, len(signals))
    return replace(
        signals,
        ra_deg=catalogue.ra_deg[host],
        dec_deg=catalogue.dec_deg[host],
        dm=catalogue.dm[host] * rng.normal(1, 0.01, len(signals)),
        period_s=rng.lognormal(0, 0.3, len(signals)) / catalogue.frequency_hz[host],
        snr=rng.uniform(7, 15, len(signals)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--moves", type=int, default=5000, help="random places for each pulsar")
    moves = parser.parse_args().moves
    with (REAL_DATA / "candidates" / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["note"] not in ("faint", "harmonic")]
    signals = Signals.of(psrvote.read(REAL_DATA / "candidates" / row["path"]) for row in rows)
    is_pulsar = np.array([row["label"] == "1" for row in rows])
    lofar = np.array([row["path"].startswith("lotaas") for row in rows])
    samples = [REAL_DATA / "formats" / name for name in ("presto", "fast", "psrfits")]
    others = Signals.of(candidate for _, candidate in read_candidates(samples))
    copies = signals[np.repeat(np.flatnonzero(is_pulsar), moves)]

    print("| Catalogue | Candidates | Count | Named | Secure | chance ≤ 10⁻⁴ |\n|---|---|---|---|---|---|")
    for name in ("psrcat.db", "psr_catalog.txt"):
        catalogue = load_catalogue(REAL_DATA / "catalogues" / name)
        rng = np.random.default_rng(1)
        moved = moved_into_the_plane(copies, rng)
        far = np.linalg.norm(moved.directions() - copies.directions(), axis=1) > np.radians(13)
        strangers = beside_known_pulsars(copies, catalogue, rng)
        nowhere = dict.fromkeys(("ra_deg", "dec_deg"), np.full(len(copies), np.nan))
        for what, chosen in {
            "HTRU and GHRSS pulsars": signals[is_pulsar & ~lofar],
            "LOTAAS pulsars": signals[is_pulsar & lofar],
            "pulsars from four other telescopes": others,
            "non-pulsars": signals[~is_pulsar],
            "pulsars moved at random in the plane": moved,
            "those that moved more than 13°": moved[far],
            "new pulsars in a known one's beam": strangers,
            "the same with no position": replace(strangers, **nowhere),
            "new pulsars in a cluster": (members := in_clusters(copies, catalogue, rng)),
            "those with no position": replace(members, **nowhere),
        }.items():
            matches, _ = match_all(chosen, np.ones(len(chosen), bool), catalogue)
            secure = matches.chance[matches.is_whole]
            counts = len(matches.rows), np.sum(secure <= SECURE_CHANCE), np.sum(secure <= 1e-4)
            cells = " | ".join(f"{count:,} ({100 * count / len(chosen):.3g} %)" for count in counts)
            print(f"| {name} | {what} | {len(chosen):,} | {cells} |")


if __name__ == "__main__":
    main()
