import csv
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest

import psrvote
import running
from psrvote.run import open_run
from psrvote.sifting import Signals, load_catalogue
from psrvote.sifting.status import speaking_matches, statuses
from psrvote.sifting.unplaced import match_unplaced
from psrvote.simulate import draw


def test_the_surest_match_at_a_groups_own_period_speaks_for_it_and_a_chance_one_of_a_harmonic_does_not():
    members = pa.Table.from_pylist(
        [
            dict(zip(("known_pulsar", "harmonic", "group_harmonic", "weak_match", "chance"), member, strict=True))
            for member in [
                ("A", "1", "1", True, 0.01),
                ("B", "1", "1", False, 1e-5),
                ("C", "2", "1", True, 0.01),
                ("D", "5/7", "1/19", False, 1e-4),
                (None, None, "1", None, None),
                ("E", "1/3", "1/3", False, 1e-4),
                (None, None, "1", None, None),
                (None, None, "1", None, None),
            ]
        ]
    )
    match = speaking_matches(members, np.array([0, 0, 1, 2, 2, 3, 4, 5]), 6)
    assert members["known_pulsar"].take(match).to_pylist() == ["B", "C", None, "E", None, None]
    is_interference, is_checked = np.array([[1, 1, 0, 0, 1, 0], [1, 1, 1, 1, 1, 0]], bool)
    said = statuses(members["weak_match"].take(match), is_interference, is_checked).to_pylist()
    assert said == ["known", "probably known", "new", "known", "interference", "unchecked"]


def test_a_signal_seen_again_is_one_group_and_nothing_is_new_without_a_catalogue(tmp_path):
    model = psrvote.load_model()
    drawn = (replace(draw(3, index, 1), suffix=".pfd") for index in range(200))
    liked = (each for each in drawn if model.vote(psrvote.score([each.candidate()])).votes[0] == 10)
    faint, *others = sorted(islice(liked, 4), key=lambda each: each.truth.snr)
    for number, each in enumerate([faint, replace(faint, mjd=faint.mjd + 40), *others]):
        (tmp_path / f"{number}.pfd").write_bytes(each.file_bytes())
    told = running.psrvote("run", *tmp_path.glob("*.pfd"), "--out", tmp_path / "run", "--images", "none").stdout
    rows = running.rows_of(tmp_path / "run" / "shortlist.csv")
    assert sorted(row["group_days"] for row in rows) == ["1", "1", "1", "2", "2"]
    assert {row["status"] for row in rows} == {"unchecked"} and "(4 unchecked)" in told


@pytest.fixture(scope="module")
def real_pulsars(data):
    with (data / "candidates" / "labels.csv").open() as file:
        return [
            data / "candidates" / row["path"]
            for row in csv.DictReader(file)
            if (row["label"], row["note"]) == ("1", "")
        ]


def test_no_real_known_pulsar_is_called_new(data, real_pulsars, tmp_path):
    catalogues = [each for path in (data / "catalogues").iterdir() for each in ("--catalogue", path)]
    running.psrvote("run", *real_pulsars, "--out", tmp_path / "run", "--images", "none", *catalogues)
    table = open_run(tmp_path / "run").to_pandas(1)
    assert "new" not in set(table.status) and table.groupby("group").status.nunique().max() == 1
    assert set(table.status[table.path.str.contains("lotaas")]) == {"known", "probably known"}


def test_a_fold_that_lost_its_dm_with_its_votes_still_counts_against_the_known_share(tmp_path):
    pulsar = replace(next(each for index in range(99) if (each := draw(3, index, 1)).truth.snr > 25), suffix=".pfd")
    (path := tmp_path / "rough.pfd").write_bytes(pulsar.file_bytes())
    (ra, dec), found = pulsar.position, psrvote.refine(psrvote.read(path))
    (known := tmp_path / "known.csv").write_text(
        f"name,ra,dec,period_s,dm\nJ1,{ra},{dec},{found.period_s},{found.dm + 900}"
    )
    options = "--model", running.shifted_model(tmp_path / "model", -999), "--catalogue", known, "--images", "none"
    assert "0 kept, 1 turned down (J1)" in running.psrvote("run", path, "--out", tmp_path / "run", *options).stdout
    shares = [row["known_percent"] for row in running.rows_of(tmp_path / "run" / "completeness.csv")]
    assert list(map(float, shares)) == [0] * 10 + [100]


def test_under_one_in_a_hundred_unrelated_pulsars_are_taken_for_known_without_a_position(data, real_pulsars):
    real, rng = Signals.of(map(psrvote.read, real_pulsars)), np.random.default_rng(1)
    copies = real[np.repeat(np.arange(len(real)), 300)]
    shifted = copies.period_s * np.exp(rng.choice([-1, 1], len(copies)) * rng.uniform(0.03, 0.3, len(copies)))
    strangers = replace(copies, period_s=shifted, ra_deg=copies.ra_deg * np.nan)
    assert len(match_unplaced(strangers, load_catalogue(data / "catalogues" / "psr_catalog.txt")).rows) < 0.01 * len(
        copies
    )
