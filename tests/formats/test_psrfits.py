import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats import builders
from formats.builders import BAND, CANDS, PERIODS, dispersed, psrfits, small_psrfits
from psrvote import BadCandidate
from psrvote.formats import check_size, parse, read

PULSE = builders.pulse(64, 0.25, 0.04)
CUBE = dispersed(BAND, PERIODS)
NO_PERIOD = {"PERIOD": np.zeros(3)}


def archive(cube=CUBE, frequencies=BAND, periods=PERIODS, **options):
    return parse(psrfits(cube, frequencies, periods, **options), "a.ar")


def assert_is_the_pulse(found, gain=1):
    assert found.profile == pytest.approx(gain * PULSE, abs=1e-4)
    for panel in (found.subints, found.subbands):
        assert set(panel.argmax(axis=1)) == {16}


def test_the_header_gives_the_observation():
    found = archive()
    assert (found.period_s, found.dm, found.ra_deg, found.dec_deg) == (0.01, 30, 90, -0.5)
    assert (found.mjd, found.duration_s, found.telescope) == (60000.5, 180, "MeerKAT")


def test_placeholders_are_absent_values():
    unknown = {"RA": "00:00:00.000", "DEC": "+00:00:00.000", "STT_IMJD": "*", "TELESCOP": "*"}
    found = archive(primary=unknown, cards={"DM": "*"})
    assert found.ra_deg is found.mjd is found.telescope is found.dm is None


@given(
    parts=st.integers(1, 4),
    channels=st.integers(2, 40),
    bins=st.integers(50, 130),
    dm=st.floats(0, 3000),
    period=st.floats(0.001, 10),
    direction=st.sampled_from([1, -1]),
)
def test_any_dispersed_pulse_lines_up_with_the_lowest_band_first(parts, channels, bins, dm, period, direction):
    band, periods = np.linspace(900, 1700, channels), np.full(parts, period)
    found = archive(dispersed(band[::direction], periods, bins, dm), band[::direction], periods, cards={"DM": dm})
    assert found.profile == pytest.approx(builders.pulse(bins, 0.25, 0.04), abs=1e-4)
    assert found.frequencies_mhz == pytest.approx(band)
    assert (found.subints.shape, found.subbands.shape) == ((parts, bins), (channels, bins))


def test_a_falling_band_is_turned_over_with_its_data():
    found = archive(CUBE[:, :, ::-1] * np.arange(1, 9)[:, None], BAND[::-1])
    assert (np.diff(np.ptp(found.subbands, axis=1)) < 0).all()


def test_bands_that_were_joined_out_of_order_are_sorted():
    band = np.roll(BAND, 3)
    found = archive(dispersed(band, PERIODS), band)
    assert found.frequencies_mhz == pytest.approx(BAND)
    assert_is_the_pulse(found)


def test_each_row_has_its_own_frequencies_and_period():
    frequencies, periods = BAND + np.array([[-9], [0], [14]]), np.array([0.0099, 0.01, 0.0102])
    assert_is_the_pulse(archive(dispersed(frequencies, periods), frequencies, periods))


@pytest.mark.parametrize(
    ("kind", "gains", "total"),
    [("AABB", [1, 2], 3), ("LLRR", [1, 2], 3), ("AABBCRCI", [1, 2, 40, -9], 3), ("IQUV", [5, 2, 1, -1], 5)],
)
def test_polarisations_add_up_to_total_intensity(kind, gains, total):
    assert_is_the_pulse(archive(CUBE * np.array(gains)[:, None, None], cards={"POL_TYPE": kind}), total)


def test_the_profile_is_the_weighted_mean_of_scaled_samples():
    rng = np.random.default_rng(0)
    gains, weights = rng.uniform(1, 9, (3, 8)), rng.uniform(1, 900, (3, 8)).astype(np.float32)
    found = archive(CUBE * gains[:, None, :, None] + 1000, columns={"DAT_WTS": weights})
    assert found.profile == pytest.approx(1000 + np.average(gains, weights=weights) * PULSE, abs=1e-3)


def test_zapped_cells_count_for_nothing_whatever_they_hold():
    weights, cube, frequencies = np.ones((3, 8), np.float32), CUBE.copy(), BAND.copy()
    weights[:, 2] = weights[1] = frequencies[2] = 0
    cube[:, 0][weights == 0] = 1e6 * np.arange(64)
    found = archive(cube, frequencies, columns={"DAT_WTS": weights})
    assert found.profile == pytest.approx(PULSE, abs=1e-4)
    assert not found.subbands[2].any()
    assert not found.subints[1].any()
    assert found.frequencies_mhz == pytest.approx(BAND)


def test_floating_point_samples_are_read_and_a_nan_zaps_only_its_profile():
    samples = CUBE.astype(np.float32)
    samples[0, 0, 0, 9] = np.nan
    assert_is_the_pulse(archive(columns={"DATA": samples, "DAT_SCL": None, "DAT_OFFS": None}))


@pytest.mark.parametrize(("flags", "stored_dm"), [((0, 1), 0), ((1, 0), 30)])
def test_the_last_row_of_the_history_says_whether_to_dedisperse(flags, stored_dm):
    assert_is_the_pulse(archive(dispersed(BAND, PERIODS, dm=stored_dm), tables=builders.history(*flags)))


def test_frequencies_follow_from_the_header_without_their_column():
    assert_is_the_pulse(archive(columns={"DAT_FREQ": None}))


def test_an_old_archive_has_its_dm_in_the_ephemeris():
    assert_is_the_pulse(archive(cards={"DM": None}, tables=builders.ephemeris("DM1 5", "DM 3.0D1 1 0.2")))


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"cards": {"TBIN": 0.01 / 64}}, id="TBIN"),
        pytest.param({"tables": builders.ephemeris("PSRJ J0600-0030", "F0 100 1")}, id="ephemeris"),
    ],
)
def test_the_period_is_found_without_its_column_or_a_predictor(options):
    assert archive(columns={"PERIOD": None}, **options).period_s == pytest.approx(0.01)


def test_the_period_follows_the_nearest_polyco_block():
    # The rows are 0.5, 1.5 and 2.5 minutes after the second block's epoch.
    table = builders.polyco([60001.0, 60000.5, 59999.0], [7.0, 100.0, 9.0], [[3, 6, 30]] * 3)
    periods = 1 / (100 + (6 + 60 * np.array([0.5, 1.5, 2.5])) / 60)
    found = archive(dispersed(BAND, periods), columns=NO_PERIOD, tables=table)
    assert found.period_s == pytest.approx(periods[1], rel=1e-7)
    assert_is_the_pulse(found)


def test_the_period_follows_the_chebyshev_segment_that_holds_it():
    # Phase is 432,000·x + 1,080·(2x² − 1) over ±4,320 s, and the frequency terms vanish mid-band.
    terms = [[2e9, 5], [864_000, 77], [2_160, 1]]
    table = builders.chebyshev_predictor((60000.35, 60000.45, [[1], [2]]), (60000.45, 60000.55, terms))
    periods = 1 / (100 + np.array([30, 90, 150]) / 4320)
    found = archive(dispersed(BAND, periods), columns=NO_PERIOD, tables=table)
    assert found.period_s == pytest.approx(periods[1], rel=1e-9)
    assert_is_the_pulse(found)


def test_thousands_of_channels_are_added_into_sub_bands_in_little_memory():
    band, periods = np.linspace(900, 1700, 4096), PERIODS[:2]
    data = psrfits(dispersed(band, periods, 512), band, periods)
    parse(small_psrfits(), "compiles.ar")
    tracemalloc.start()
    found = parse(data, "a.ar")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert set(found.subbands.argmax(axis=1)) == {128}
    assert found.frequencies_mhz == pytest.approx(band.reshape(256, 16).mean(axis=1))
    assert peak < len(data)


def test_thousands_of_sub_integrations_are_added_into_rows():
    periods = np.full(1000, 0.01)
    found = archive(dispersed(BAND, periods), BAND, periods)
    assert len(found.subints) == 250
    assert_is_the_pulse(found)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (small_psrfits(primary={"OBS_MODE": "SEARCH"})[:5000], "unsupported: search-mode PSRFITS; fold it"),
        (small_psrfits(primary={"OBS_MODE": "CAL"}), "unsupported: a calibrator"),
        (builders.fits_header(SIMPLE=True, BITPIX=8, NAXIS=0), "unsupported: a FITS file, but not PSRFITS"),
        (b"AFB\0" + bytes(3000), "unsupported: neither a FITS file nor a Timer archive"),
        (small_psrfits(columns={"DAT_WTS": np.zeros((3, 8))}), "empty: every channel is zapped"),
        (small_psrfits(columns=NO_PERIOD), "corrupt: no period"),
        (small_psrfits(columns={"DAT_FREQ": np.zeros((3, 8))}), "corrupt: a channel in use has no valid freq"),
        (small_psrfits(columns={"DAT_SCL": np.ones((3, 7))}), "corrupt: DAT_SCL has 7 values for 8 channels"),
        (small_psrfits(cards={"NCHAN": 2**40}), "corrupt: DATA does not hold"),
        (small_psrfits(cards={"NCHAN": -8}), "corrupt: the FITS keyword NCHAN is '-8', not a count"),
        (small_psrfits(cards={"NBIN": 2**20}), "oversized: a panel"),
        (small_psrfits().replace(b"'512I  ", b"'99999I"), "corrupt: a FITS table's columns are wider"),
        (small_psrfits(tables=builders.history(0) * 64), "oversized: 64 FITS extensions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_usable_fold_is_rejected_with_its_cause(data, reason):
    with pytest.raises(BadCandidate, match="^" + re.escape(reason)):
        parse(data, "a.sf")


def test_a_search_mode_file_too_large_to_open_is_still_told_what_to_do():
    with pytest.raises(BadCandidate, match=r"^oversized: .*search-mode data, fold it first"):
        check_size("survey.sf", 20 << 30)


@pytest.fixture
def folded_beam(tmp_path):
    """Reads the second archive of a beam, with this .cands beside it."""
    stem = "survey_60000.5000000000_cfbf00012"
    (tmp_path / f"{stem}_00002.ar").write_bytes(psrfits(CUBE, BAND, PERIODS))

    def read_beside(table):
        (tmp_path / f"{stem}.cands").write_text(table)
        return read(tmp_path / f"{stem}_00002.ar")

    return read_beside


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(CANDS, id="as written"),
        pytest.param("\ufeff" + CANDS.upper().replace("\n", "\r\n\r\n"), id="respelt"),
        pytest.param(re.sub(r"\n1\t.*", "\n1 damaged", CANDS), id="with another row damaged"),
    ],
)
def test_pulsarx_table_gives_the_optimised_values(folded_beam, table):
    found = folded_beam(table)
    assert (found.period_s, found.dm, found.ra_deg, found.dec_deg) == (1 / 100.002, 30.25, 90.25, -10.5)
    assert_is_the_pulse(found)


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(CANDS.replace("100.002", "57.1"), id="of another run"),
        pytest.param(CANDS[: CANDS.index("002\t")], id="cut short"),
        pytest.param("#id dm acc F0 F1 S/N\n1 12 0 3 0 9\n2 31 0 100.1 0 20\n", id="given to the folder"),
    ],
)
def test_a_pulsarx_table_that_does_not_fit_is_passed_over(folded_beam, table):
    assert folded_beam(CANDS).dm == 30.25
    found = folded_beam(table)
    assert (found.period_s, found.dm, found.ra_deg) == (0.01, 30, 90)
