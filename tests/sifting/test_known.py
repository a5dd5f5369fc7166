import csv
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrvote
from psrvote.sifting import Signals, load_catalogue, match_known
from psrvote.sifting.coincidence import FRACTIONS, simplest_fraction
from psrvote.sifting.known import SECURE_CHANCE

PULSAR = {"RAJ": "18:00:00", "DECJ": "-20:00:00", "F0": "10.00000000", "F1": -1e-15, "PEPOCH": 55000, "DM": "100.0"}


@pytest.fixture
def catalogue(tmp_path):
    def make(*changes):
        records = (
            "".join(f"{key} {value}\n" for key, value in {"PSRJ": f"J{number}", **PULSAR, **change}.items())
            for number, change in enumerate(changes or [{}])
        )
        (tmp_path / "psrcat.db").write_text("@\n".join(records))
        return load_catalogue(tmp_path / "psrcat.db")

    return make


@given(st.floats(-6.5, 6.5), st.floats(1e-6, 0.02))
def test_the_simplest_fraction_is_the_first_that_a_search_finds(log_ratio, tolerance):
    low, high = np.exp(log_ratio) * (1 - tolerance), np.exp(log_ratio) * (1 + tolerance)
    first = next(((a, b) for a, b in FRACTIONS.tolist() if low <= a / b <= high), (0, 0))
    assert simplest_fraction(low, high) == first


@pytest.mark.parametrize("harmonic", ["1", "1/2", "2", "3", "2/3", "1/7", "5/4"])
def test_a_harmonic_is_named_by_its_exact_fraction(signals, catalogue, harmonic):
    matches = match_known(signals(period_s=0.1 * Fraction(harmonic) * (1 + 3e-6)), catalogue())
    assert Fraction(matches.numerator.item(), matches.denominator.item()) == Fraction(harmonic)


@pytest.mark.parametrize(
    "difference", [{"period_s": 0.1002}, {"dm": 130}, {"dm": 0}, {"dec_deg": -21}, {"ra_deg": np.nan}]
)
def test_position_dm_and_period_must_all_agree(signals, catalogue, difference):
    assert not match_known(signals(**difference), catalogue()).is_whole.any()


@pytest.mark.parametrize(
    ("seen", "reason"),
    [
        ({"period_s": 1 / (10 - 1e-10 * 3000 * 86_400), "mjd": 58_000}, {"F1": -1e-10}),
        ({"period_s": 0.1 * (1 + 7e-4)}, {"PB": 0.2, "A1": 2.0}),
        ({"period_s": 0.1 * (1 + 7e-4)}, {"BINARY": "BT"}),
        ({"dec_deg": -21.5}, {"S1400": 1000}),
        ({"dec_deg": -21}, {"DECJ": "-20"}),
        ({"dm": 120}, {"DM": "100 7"}),
    ],
    ids=["spin-down", "orbit", "unknown orbit", "sidelobe", "rough position", "rough DM"],
)
def test_a_difference_is_allowed_only_where_the_catalogue_gives_a_reason(signals, catalogue, seen, reason):
    assert match_known(signals(**seen), catalogue(reason)).is_whole.any()
    assert not match_known(signals(**seen), catalogue()).is_whole.any()


def test_a_topocentric_period_matches(signals, catalogue):
    assert match_known(signals(period_s=0.1 * (1 + 1e-4)), catalogue()).chance.item() < SECURE_CHANCE


def test_a_beam_is_wider_at_low_frequency(signals, catalogue):
    seen = signals(dec_deg=-21.5, low_mhz=[306, 1200], high_mhz=[338, 1560])
    assert match_known(seen, catalogue()).rows.tolist() == [0]


def test_a_match_holds_across_zero_hours_and_the_pole(signals, catalogue):
    known = catalogue({"RAJ": "23:59:50"}, {"DECJ": "+89:55:00"})
    assert match_known(signals(ra_deg=[0.1, 90], dec_deg=[-20, 89.9]), known).pulsar.tolist() == [0, 1]


@pytest.mark.parametrize("absent", ["dm", "mjd", "duration_s", "low_mhz", "snr", "duty_cycle"])
def test_a_candidate_is_matched_on_what_its_file_says(signals, catalogue, absent):
    assert 0 < match_known(signals(**{absent: np.nan}), catalogue()).chance.item() < SECURE_CHANCE


def test_a_match_in_a_globular_cluster_is_weak(signals, catalogue):
    orbit = {"BINARY": "BT"}
    seen = signals(period_s=0.1 * (1 + 3e-4))
    neighbours = [{"F0": f"{211.3 + 7.77 * n:.8f}"} for n in range(30)]
    assert match_known(seen, catalogue(orbit)).chance < SECURE_CHANCE
    assert match_known(seen, catalogue(orbit, *neighbours)).chance > SECURE_CHANCE


def test_unrelated_signals_match_no_more_often_than_their_chance_says(signals, catalogue):
    rng = np.random.default_rng(1)
    strangers = signals(period_s=0.1 * rng.lognormal(0, 1, 400_000), dm=100 * rng.lognormal(0, 0.8, 400_000))
    chance = match_known(strangers, catalogue({"S1400": 100, "BINARY": "BT"})).chance
    for level in (1e-4, 1e-3, 1e-2):
        assert level / 20 < np.sum(chance <= level) / len(strangers) <= level


@pytest.mark.parametrize("name", ["psrcat.db", "psr_catalog.txt"])
def test_real_pulsars_get_their_names_and_other_signals_do_not(data, name):
    with (data / "candidates" / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["note"] not in ("faint", "harmonic")]
    real = Signals.of(psrvote.read(data / "candidates" / row["path"]) for row in rows)
    known = load_catalogue(data / "catalogues" / name)
    matches = match_known(real, known)
    named = np.isin(np.arange(len(rows)), matches.rows)
    is_pulsar = np.array([row["label"] == "1" for row in rows])
    assert named[is_pulsar & [not row["path"].startswith("lotaas") for row in rows]].mean() >= 0.9
    # One that is labelled a non-pulsar has 11 pulses and a DM of 97. Refined, it is Vela's eighth harmonic, at DM 67.
    others = ~is_pulsar[matches.rows]
    assert [known.names[pulsar] for pulsar in matches.pulsar[others]] == ["J0835-4510"]
    assert (matches.denominator[others], real.dm[matches.rows[others]]) == (8, pytest.approx(67.8, abs=1))
    assert {"J0835-4510", "J1302-6350", "J2241-5236"} <= {known.names[pulsar] for pulsar in matches.pulsar}

    # The catalogue's own places crowd along the Galactic plane, and each has a pulsar to be mistaken for.
    copies = real[np.repeat(np.flatnonzero(is_pulsar), 500)]
    places = np.random.default_rng(1).integers(len(known), size=len(copies))
    moved = replace(copies, ra_deg=known.ra_deg[places], dec_deg=known.dec_deg[places])
    assert len(match_known(moved, known).rows) < 0.01 * len(moved)
