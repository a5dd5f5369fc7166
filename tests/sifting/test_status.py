import csv
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import psrvote
import running
from psrvote.run import open_run
from psrvote.sifting import Signals, load_catalogue
from psrvote.sifting.status import days_seen, statuses
from psrvote.sifting.unplaced import match_unplaced
from psrvote.simulate import draw


def test_any_member_speaks_for_its_group_and_the_surest_word_prevails():
    group, secure, weak, many_beams, checked = np.array(
        [
            [0, 0, 0, 0, 1],
            [0, 1, 0, 1, 1],
            [1, 0, 0, 0, 1],
            [1, 0, 1, 0, 1],
            [2, 0, 0, 1, 1],
            [3, 0, 0, 0, 1],
            [4, 0, 0, 0, 0],
        ]
    ).T
    said = statuses(group, secure, weak, many_beams, checked).to_pylist()
    assert said == ["known", "known", "probably known", "probably known", "interference", "new", "unchecked"]


def test_a_night_across_midnight_is_one_day_and_a_harmonic_is_no_second_sighting():
    group, mjd = np.array([1, 1, 2, 2, 2, 3, 3]), 6e4 + np.array([0.95, 1.05, 0, 9, 30, 0, 9])
    assert days_seen(group, mjd, np.arange(7) < 6).tolist() == [1, 1, 3, 3, 3, 1, 1]


def test_a_signal_seen_again_goes_first_and_nothing_is_new_without_a_catalogue(tmp_path):
    model = psrvote.load_model()
    drawn = (replace(draw(3, index, 1), suffix=".pfd") for index in range(200))
    liked = (each for each in drawn if model.vote(psrvote.score([each.candidate()])).votes[0] == 10)
    faint, *others = sorted(islice(liked, 4), key=lambda each: each.truth.snr)
    for number, each in enumerate([faint, replace(faint, mjd=faint.mjd + 40), *others]):
        (tmp_path / f"{number}.pfd").write_bytes(each.file_bytes())
    told = running.psrvote("run", *tmp_path.glob("*.pfd"), "--out", tmp_path / "run", "--images", "none").stdout
    rows = running.rows_of(tmp_path / "run" / "shortlist.csv")
    assert [row["group_days"] for row in rows] == ["2", "2", "1", "1", "1"] and "more than one day: 1" in told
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
