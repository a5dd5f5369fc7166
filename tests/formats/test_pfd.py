import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats.builders import DELAY_S, pfd, pulse, small_pfd
from psrvote import BadCandidate, score
from psrvote.formats import parse, read


def test_the_eight_presto_folds_reproduce_their_bestprof(data):
    folds = sorted((data / "formats/presto").glob("*.pfd"))
    assert len(folds) == 8
    for fold in folds:
        expected = np.loadtxt(f"{fold}.bestprof")[:, 1]
        assert read(fold).profile == pytest.approx(expected, rel=1e-6, abs=1e-7 * np.ptp(expected)), fold.name


@pytest.mark.parametrize("name", ["fast/M5_DM29.30_JERK_Cand_202", "presto/Ter5_080912_bary_DM238.30_8.66ms_Cand"])
def test_a_time_series_has_a_dm_but_no_frequency(data, name):
    found = read(data / f"formats/{name}.pfd")
    assert len(found.subbands) == 1
    assert f"DM{found.dm:.2f}" in name
    assert found.frequencies_mhz is None


def test_a_time_series_at_zero_dm_keeps_its_dm():
    assert parse(small_pfd(bands=1, dm=0), "a.pfd").dm == 0


def test_a_fold_of_photons_has_no_dm(data):
    assert read(data / "formats/presto/M28A_bary_PSR_1824-2452A.pfd").dm is None


def test_an_ephemeris_fold_has_its_topocentric_period(data):
    found = read(data / "formats/presto/Ter5_080912_topo_DM238.30_PSR_1748-2446N.pfd")
    assert found.period_s == pytest.approx(8.66516395487247e-3, rel=1e-13)


def test_zapped_sub_bands_are_flat(data):
    found = read(data / "formats/presto/Ter5_080912_short2bits_8.66ms_Cand.pfd")
    zapped = ~found.native.cube.any(axis=(0, 2))
    assert zapped.sum() == 7
    assert np.array_equal(np.ptp(found.subbands, axis=1) == 0, zapped)


def test_a_file_that_was_really_cut_short_is_truncated(data):
    (path,) = (data / "formats/damaged").iterdir()
    with pytest.raises(BadCandidate, match=r"^truncated: 49,152 bytes, but the header implies"):
        read(path)


def test_the_header_gives_the_observation():
    found = parse(small_pfd(), "a.pfd")
    assert (found.period_s, found.dm, found.ra_deg, found.dec_deg) == (0.1, 30, 187.5, -0.5)
    assert (found.mjd, found.duration_s, found.telescope) == (58000.25, 50, "GMRT")
    assert found.frequencies_mhz.tolist() == [300, 302, 304, 306]


@given(
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(32, 100)),
    dm=st.floats(0, 2000),
    drift=st.floats(-3, 3),
    order=st.sampled_from("<>"),
    baseline=st.sampled_from([0, -50, 1e9]),
)
def test_a_dispersed_drifting_pulse_lines_up(shape, dm, drift, order, baseline):
    parts, bands, bins = shape
    delays = DELAY_S * dm * (300 + 2 * np.arange(bands)) ** -2.0
    # Folded a little too fast, the pulse comes `drift` turns later in every 100 s.
    phases = 0.5 + (delays - delays[-1]) / 0.1 + drift * 0.1 * np.arange(parts)[:, None]
    cube = baseline + pulse(bins, phases, 0.05)
    found = parse(pfd(cube, period=1 / (10 - drift / 100), folded_period=0.1, dm=dm, order=order), "a.pfd")
    for panel in (found.subints, found.subbands):
        assert np.abs(panel.argmax(axis=1) - bins / 2).max() <= 1.5


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("position", [None, (b"Unknown", b"Unknown")], ids=["before 2003", "unknown"])
def test_a_file_without_a_position_is_read(order, position):
    found = parse(small_pfd(order=order, position=position), "a.pfd")
    assert found.ra_deg is found.dec_deg is None
    assert np.array_equal(found.profile, parse(small_pfd(), "a.pfd").profile)


@pytest.mark.parametrize("field", range(6))
@pytest.mark.parametrize("size", [-1, 9_999, 99_999, 2**31 - 1])
def test_absurd_sizes_are_refused(field, size):
    data = bytearray(small_pfd())
    struct.pack_into("<i", data, 4 * field, size)
    with pytest.raises(BadCandidate, match=r"^(corrupt|oversized|truncated): "):
        parse(bytes(data), "a.pfd")


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_profile_that_no_telescope_gives_is_left_out_and_a_cube_of_them_is_corrupt(value):
    cube = np.random.default_rng(0).normal(size=(2, 2, 16))
    cube[1, 1] = 0
    zapped = parse(pfd(cube), "a.pfd")
    cube[1, 1, 3] = value
    found = parse(pfd(cube), "a.pfd")
    for name in "subints", "subbands", "profile":
        np.testing.assert_array_equal(getattr(found, name), getattr(zapped, name))
    for scores in "lyon8", "thornton22":
        np.testing.assert_array_equal(*score([found, zapped], scores))
    cube[:, :, 3] = value
    with pytest.raises(BadCandidate, match=r"^corrupt: the folded data"):
        parse(pfd(cube), "a.pfd")


def test_surplus_bytes_are_corrupt():
    with pytest.raises(BadCandidate, match=r"^corrupt: .*the header implies"):
        parse(small_pfd() + bytes(8), "a.pfd")
