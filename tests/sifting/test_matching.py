from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from psrvote.sifting import load_catalogue
from psrvote.sifting.known import SECURE_CHANCE
from psrvote.sifting.matching import match_all
from psrvote.sifting.misplaced import position_faults
from psrvote.sifting.nearest import nearest_known
from psrvote.sifting.recovery import known_pulsars
from psrvote.sky import directions

MEERKAT = {"low_mhz": 860, "high_mhz": 1710, "duration_s": 3600, "duty_cycle": 0.12, "snr": 9, "file_pulses": 1}
NOWHERE = {"ra_deg": np.nan, "dec_deg": np.nan}


@pytest.fixture(scope="module")
def atnf(data):
    return load_catalogue(data / "catalogues" / "psr_catalog.txt")


def like(atnf, name):
    at = atnf.names.index(name)
    return {"ra_deg": atnf.ra_deg[at], "dec_deg": atnf.dec_deg[at], "dm": atnf.dm[at]}


def matched(seen, catalogue):
    matches, in_its_beam = match_all(seen, np.ones(len(seen), bool), catalogue)
    return [catalogue.names[pulsar] for pulsar in matches.pulsar], matches, in_its_beam


def test_a_header_that_lost_its_sign_matches_at_every_harmonic(signals, atnf):
    header = like(atnf, "J1848-0123") | {"dec_deg": 1.1, "snr": 64}
    seen = signals(period_s=0.6594360 / np.arange(1, 9), **header)
    names, matches, in_its_beam = matched(seen, atnf)
    assert names == ["J1848-0123"] * 8 and matches.denominator.tolist() == [*range(1, 9)]
    assert not (in_its_beam | matches.is_whole).any()
    assert matches.separation_deg == pytest.approx(2.5, abs=0.01)
    assert set(position_faults(seen, matches, atnf).to_pylist()) == {"lost sign"}


def test_a_nearer_and_brighter_pulsar_needs_a_less_unlikely_fit(signals, tmp_path):
    def reach(separation_deg, flux):
        record = f"PSRJ J1\nRAJD 270.0000\nDECJD -20.0000\nP0 0.100000000\nP1 0\nDM 100.0\nBINARY BT\nS1400 {flux}\n@\n"
        others = (record.replace("J1", f"J{n}").replace("0.100", f"0.{n}") for n in range(105, 130))
        (tmp_path / "psrcat.db").write_text(record + "".join(others))
        seen = signals(period_s=0.1 * (1 + np.linspace(0, 1e-3, 200)), dec_deg=-20 - separation_deg)
        return len(matched(seen, load_catalogue(tmp_path / "psrcat.db"))[0])

    assert reach(2.5, 15) > reach(2.5, 1) > reach(5, 1) > reach(11, 1) > reach(13, 1) == 0


@pytest.mark.parametrize(("name", "period_s"), [("J0024-7204ac", 0.0027456), ("J0024-7204ad", 0.0037460)])
def test_a_period_that_the_catalogue_rounded_still_matches_but_weakly(signals, atnf, name, period_s):
    names, matches, _ = matched(signals(period_s=period_s, **like(atnf, name), **MEERKAT), atnf)
    assert names == [name] and matches.chance.item() > SECURE_CHANCE


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ("F0 364.963504", 0.005 / 2.74),
        ("F0 270.270270", 0.005 / 3.7),
        ("P0 0.003237712879622", 0.005 / 308.86),
        ("F0 364.963504 2", 2e-6 / 365),
        ("F0 364.963504\nF1 -1e-15", 5e-7 / 365),
    ],
)
def test_the_inverse_of_a_rounded_value_has_that_rounding(tmp_path, lines, error):
    (tmp_path / "psrcat.db").write_text(f"PSRJ J1\nRAJD 1\nDECJD 2\n{lines}\n@\n")
    catalogue = load_catalogue(tmp_path / "psrcat.db")
    assert catalogue.frequency_error_hz / catalogue.frequency_hz == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize("place", [{}, NOWHERE])
def test_a_cluster_pulsar_matches_at_twice_its_period(signals, atnf, place):
    seen = signals(period_s=0.009569, **like(atnf, "J1824-2452M") | MEERKAT | place | {"dm": 119.3})
    names, matches, _ = matched(seen, atnf)
    assert (names, matches.numerator.tolist()) == (["J1824-2452M"], [2])


def test_a_neighbour_near_twice_a_binarys_period_is_never_securely_that_pulsar(signals, atnf):
    # With Ter5 au struck out, wherever its orbit and the Earth's take it.
    is_au = np.array(atnf.names) == "J1748-2446au"
    struck = replace(atnf, frequency_hz=np.where(is_au, 1e-5, atnf.frequency_hz))
    au = like(atnf, "J1748-2446au") | MEERKAT
    assert matched(signals(period_s=0.00454899, **au), struck)[0] == []
    _, matches, _ = matched(signals(period_s=np.linspace(0.0045473, 0.0045491, 2000), **au), struck)
    assert (matches.chance > 10 * SECURE_CHANCE).all()


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({}, "turned down"),
        ({"chance": 0.08}, "doubtful"),
        ({"chance": 0.08, "snr": 12.0}, "turned down"),
        ({"in_its_beam": False, "separation_deg": 11.0}, "doubtful"),
        ({"in_its_beam": False, "separation_deg": 11.0, "snr": 12.0}, "doubtful"),
        ({"in_its_beam": False, "separation_deg": None}, "doubtful"),
        ({"in_its_beam": False, "separation_deg": 2.5, "snr": 12.0}, "turned down"),
    ],
)
def test_noise_with_a_vote_does_not_turn_a_pulsar_down(change, outcome):
    match = {"known_pulsar": "J1", "harmonic": "1", "chance": 0.002, "weak_match": True, "separation_deg": 0.1}
    row = match | {"in_its_beam": True, "votes": 1, "snr": 7.0, "file_snr": 6.0, "period_s": 1, "dm": 9, "path": b"a"}
    table = pa.Table.from_pylist([row | change], pa.Table.from_pylist([row]).schema)
    assert [pulsar.outcome for pulsar in known_pulsars(table, 5)] == [outcome]


def test_the_nearest_pulsar_is_the_one_that_all_pairs_give(signals, atnf):
    rng = np.random.default_rng(1)
    hosts = rng.integers(len(atnf), size=300)
    ra_deg = np.concatenate([rng.uniform(0, 360, 300), atnf.ra_deg[hosts]])
    dec_deg = np.concatenate([rng.uniform(-90, 90, 300), atnf.dec_deg[hosts] * 0.999])
    seen = signals(ra_deg=ra_deg, dec_deg=dec_deg, period_s=rng.lognormal(-4, 2, 600))
    angles = np.arccos(np.clip(seen.directions() @ directions(atnf.ra_deg, atnf.dec_deg).T, -1, 1))
    unlike = np.abs(np.log(np.outer(seen.period_s, atnf.frequency_hz)))
    best = np.where(angles <= seen.beam_radius()[:, None], unlike - 99, angles).argmin(axis=1)
    pulsar, separation_deg = nearest_known(seen, atnf)
    assert separation_deg == pytest.approx(np.degrees(angles[np.arange(600), best]), abs=1e-5)
    assert (pulsar == best).mean() > 0.99  # Some lie at one place.
    pulsar, separation_deg = nearest_known(signals(**NOWHERE), atnf)
    assert pulsar.tolist() == [-1] and np.isnan(separation_deg).all()
