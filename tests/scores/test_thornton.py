import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from formats import builders
from formats.builders import pulse
from psrvote import BadCandidate, Candidate, read, score
from psrvote.formats import is_candidate_name, parse
from psrvote.scores.classic.fitting import fit_gaussians

BINS = 128
FWHM = 2.35482


def scores_of(candidate):
    """By their number, from 1."""
    return dict(enumerate(score([candidate], "thornton22")[0], 1))


def candidate_with(profile, subbands=None):
    subbands = np.array([profile] if subbands is None else subbands, np.float32)
    return Candidate(subints=subbands, subbands=subbands, profile=np.asarray(profile, float), period_s=0.5)


def noise(deviation, seed=0, bins=BINS):
    return np.random.default_rng(seed).normal(0, deviation, bins)


def test_scores_without_a_bug_equal_pulsarfeaturelabs(data):
    with (data / "formats/reference-scores.csv").open() as file:
        references = [row for row in csv.DictReader(file) if row["set"] == "thornton22"]
    compared = 0
    for row in references:
        number = int(row["index"])
        if number in (3, 4, 12, 14, 15, 21, 22) or (number in (13, 16) and ".phcx" in row["file"]):
            (path,) = data.glob(f"formats/*/{row['file']}")
            assert scores_of(read(path))[number] == pytest.approx(float(row["value"]), rel=1e-6), row
            compared += 1
    assert compared == 50


def test_every_real_candidate_is_scored_and_rounding_errors_do_not_move_its_fits(data):
    paths = [path for path in data.rglob("*") if is_candidate_name(path.name) and path.parent.name != "damaged"]
    assert len(paths) > 100
    for path in paths:
        candidate = read(path)
        assert scores_of(candidate)[12] == 1000 * candidate.period_s
        nudged = candidate.profile + noise(1e-13 * np.ptp(candidate.profile), bins=len(candidate.profile))
        first, second = (scores_of(candidate_with(profile)) for profile in (candidate.profile, nudged))
        for number in (1, 2, *range(5, 12)):
            assert first[number] == pytest.approx(second[number], rel=1e-3, abs=1e-3), (path.name, number)


@given(cycles=st.integers(1, 5), phase=st.floats(0, 1))
def test_a_sinusoid_fits_both_sinusoids_and_has_a_peak_a_cycle(cycles, phase):
    found = scores_of(candidate_with(np.sin(2 * np.pi * (cycles * np.arange(BINS) / BINS + phase))))
    assert found[1] < 0.5
    assert found[2] == pytest.approx(0, abs=1e-6)
    assert found[3] == cycles - 1


def test_the_sinusoid_scores_are_the_least_errors_of_their_curves():
    profile = 255 * pulse(BINS, 0.4, 0.03)
    profile *= 255 / profile.max()
    angles = 2 * np.pi * (np.arange(BINS) / BINS - 0.4)
    full_scale = np.mean((profile - 127.5 - 127.5 * np.cos(angles)) ** 2)
    squared = np.cos(angles / 2) ** 2
    free = np.mean((profile - np.polyval(np.polyfit(squared, profile, 1), squared)) ** 2)
    found = scores_of(candidate_with(profile))
    assert (found[1], found[2]) == pytest.approx((full_scale, free))


def test_the_histogram_of_noise_is_central_and_that_of_a_pulse_is_low():
    gaussian = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(2048) + 0.5) / 2048))
    found = scores_of(candidate_with(gaussian))
    assert found[5] == pytest.approx(0, abs=0.5)
    assert found[6] == pytest.approx(1, abs=0.01)
    assert found[7] == pytest.approx(127.5, abs=3)

    profile = gaussian + 30 * pulse(2048, 0.5, 0.005)
    baseline = -255 * profile.min() / np.ptp(profile)
    found = scores_of(candidate_with(profile))
    assert (found[5], found[7]) == pytest.approx((127.5 - baseline, baseline), abs=1)
    assert found[6] < 0.3


@given(phase=st.floats(0, 1), width=st.floats(0.008, 0.1))
def test_a_gaussian_at_any_phase_gives_its_width(phase, width):
    found = scores_of(candidate_with(pulse(BINS, phase, width)))
    assert (found[8], found[10]) == pytest.approx((FWHM * width * BINS,) * 2, rel=1e-3)
    assert max(found[9], found[11]) < 0.01
    assert found[15] == pytest.approx(FWHM * width, abs=1.5 / BINS)
    assert found[3] == 0


@given(phase=st.floats(0, 1), gap=st.sampled_from([0.06, 0.15, 0.5]), height=st.floats(0.4, 2))
def test_two_gaussians_give_the_narrower_width_and_fit_better_than_one(phase, gap, height):
    found = scores_of(candidate_with(pulse(BINS, phase, 0.03) + height * pulse(BINS, phase + gap, 0.015)))
    assert found[10] == pytest.approx(FWHM * 0.015 * BINS, rel=0.01)
    assert found[11] < 0.01 * found[9]


@pytest.mark.parametrize("seed", range(10))
def test_the_fit_reaches_scipys_minimum(seed):
    x, y = np.arange(64.0), 5 + 80 * pulse(64, 0.5, 0.06) + noise(8, seed, 64)
    ranges = np.array([(0, -99, 99), (50, 0, 99 if seed % 2 else 70), (30, 0, 64), (6, 1, 30)], float)
    best = optimize.least_squares(
        lambda p: y - p[0] - p[1] * np.exp(-0.5 * ((x - p[2]) / p[3]) ** 2), ranges[:, 0], bounds=ranges.T[1:]
    )
    assert fit_gaussians(x, y, ranges).parameters == pytest.approx(best.x, rel=1e-3)


@pytest.mark.parametrize("width", [1, 4, 20, 400])
def test_a_measured_snr_is_that_of_the_pulse_however_broad(width):
    profile = noise(1, bins=1024)
    profile[:width] += 50 / np.sqrt(width)
    assert scores_of(candidate_with(np.roll(profile, -3)))[13] == pytest.approx(50, rel=0.12)


@pytest.mark.parametrize("periods", [1, 39, 296])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1.5, 0), (0.7, 4)])
def test_the_dm_fit_recovers_the_scale_and_shift_of_a_plane_of_any_shape(periods, scale, shift):
    dms = np.linspace(10, 90, 66)
    width = np.hypot(0.05, 8.3e3 * 200 / 1400**3 / 0.25 * scale * (dms - 50 - shift))
    plane = np.sqrt((1 - width) / width)[:, None] * np.linspace(1, 0.2, periods)
    options = {"plane": builders.stretched(plane.ravel()), "dms": dms, "best": "<Width>0.05</Width>"}
    found = scores_of(parse(builders.small_phcx(bandwidth=-200, **options), "a.phcx"))
    assert (found[17], found[18]) == pytest.approx((abs(1 - scale), shift), abs=0.03)
    assert found[19] < 0.2


@pytest.mark.parametrize("error", [0, 1.5])
def test_the_dm_fit_finds_how_far_an_archives_dm_is_out(error):
    band = np.linspace(1200, 1600, 64)
    cube = builders.dispersed(band, builders.PERIODS, dm=30 + error)
    found = scores_of(parse(builders.psrfits(cube, band, builders.PERIODS), "a.ar"))
    assert found[18] == pytest.approx(error, abs=0.1)


def test_a_plane_that_does_not_suit_its_dms_is_corrupt():
    candidate = parse(builders.small_phcx(plane=np.arange(10, dtype=np.uint8), dms=(1, 2, 3)), "a.phcx")
    with pytest.raises(BadCandidate, match=r"^corrupt: the S/N plane's 10 values do not suit its 3 DMs"):
        scores_of(candidate)


def test_a_time_series_scores_zero_for_what_needs_a_band():
    found = scores_of(parse(builders.small_pfd(bands=1), "a.pfd"))
    assert [found[number] for number in range(17, 23)] == pytest.approx([0, 0, 0, 0, 0, 1])


@given(turn=st.integers(0, BINS))
def test_sub_band_peaks_scatter_on_a_circle_and_zapped_rows_have_none(turn):
    offsets = np.array([-20, -1, 0, 2, 19])
    subbands = [*pulse(BINS, (turn + offsets) / BINS, 0.018), np.zeros(BINS)]
    found = scores_of(candidate_with(pulse(BINS, turn / BINS, 0.018), subbands))
    assert found[20] == pytest.approx(offsets.std(ddof=1) / (found[15] * BINS))


@given(turn=st.integers(0, BINS), gain=st.floats(0.01, 1000), offset=st.floats(-1000, 1000))
def test_phase_gain_and_offset_do_not_move_the_fitted_shape(turn, gain, offset):
    candidate = candidate_with(pulse(BINS, 0.3, 0.02) + noise(0.05))
    first = scores_of(candidate)
    second = scores_of(replace(candidate, profile=gain * np.roll(candidate.profile, turn) + offset))
    for number in (*range(4, 12), 13, 15, 16):
        assert first[number] == pytest.approx(second[number], rel=1e-3), number


def test_a_flat_profile_has_no_signal():
    found = scores_of(candidate_with(np.full(16, 7.0)))
    assert found[13] == found[21] == found[22] == 0
