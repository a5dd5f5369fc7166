from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from injecting import Injection
from psrvote import BadCandidate, Candidate, refine, score
from psrvote.candidate import DISPERSION
from psrvote.scores import examining
from psrvote.scores.physical import COLUMNS, IMAGE_LOGIT
from psrvote.simulate import draw

FREQUENCIES = np.linspace(1200, 1500, 16)
simulated = st.integers(0, 5000).map(lambda index: draw(7, index).candidate())


def injected(snr, *, duty=0.06, bins=64, parts=32, true_dm=100.0, in_time=1.0, in_band=1.0, seed=0):
    """A Gaussian pulse in white noise, folded at 0.2 s and a DM of 100. It owes nothing to the simulator."""
    lags = DISPERSION * (true_dm - 100) * (FREQUENCIES**-2 - FREQUENCIES[-1] ** -2) / 0.2
    offsets = (np.arange(bins) / bins - 0.3 - lags[:, None] + 0.5) % 1 - 0.5
    pulses = np.exp(-4 * np.log(2) * (offsets / duty) ** 2)
    pulses -= pulses.mean(axis=1, keepdims=True)
    gains = np.outer(np.broadcast_to(in_time, parts), np.broadcast_to(in_band, 16))
    signal = gains[:, :, None] * pulses / gains.mean() / np.linalg.norm(pulses[0]) / np.sqrt(parts * 16)
    cube = (snr * signal + np.random.default_rng(seed).normal(size=signal.shape)).astype(np.float32)
    profile = cube.sum(axis=(0, 1), dtype=float)
    return Candidate(cube.sum(axis=1), cube.sum(axis=0), profile, 0.2, 100.0, FREQUENCIES)


def named(candidate):
    return dict(zip(COLUMNS, score([candidate], refine=False)[0], strict=True))


def with_panels(candidate, change):
    subints, subbands = (change(panel).astype(np.float32) for panel in (candidate.subints, candidate.subbands))
    return replace(candidate, subints=subints, subbands=subbands)


def assert_same_scores(first, second, refine=True):
    np.testing.assert_allclose(*score([replace(first, cube=None), second], refine=refine), rtol=5e-3, atol=5e-3)


@given(simulated, st.integers(1, 255))
def test_the_pulse_phase_does_not_matter(candidate, turn):
    assert_same_scores(candidate, with_panels(candidate, lambda panel: np.roll(panel, turn, axis=1)), refine=False)


@given(simulated, st.floats(-12, 12), st.floats(-20, 20))
def test_gain_and_offset_do_not_matter(candidate, log_gain, offset):
    changed = with_panels(candidate, lambda panel: 10**log_gain * (panel + offset * panel.std()))
    assert_same_scores(candidate, changed)


@given(simulated, st.integers(0, 1000))
def test_each_row_may_have_its_own_gain_and_offset(candidate, seed):
    random = np.random.default_rng(seed)

    def stretched(panel):
        return panel * random.lognormal(0, 1, (len(panel), 1)) + random.normal(0, 10, (len(panel), 1))

    assert_same_scores(candidate, with_panels(candidate, stretched))


@given(st.data(), st.integers(4, 150), st.integers(1, 70), st.integers(1, 70))
def test_any_finite_panels_give_finite_scores_or_a_rejection(data, bins, parts, bands):
    values = st.floats(width=32, allow_nan=False, allow_infinity=False)
    subints, subbands = (data.draw(arrays(np.float32, (rows, bins), elements=values)) for rows in (parts, bands))
    period, dm = data.draw(st.floats(1e-300, 1e300)), data.draw(st.none() | st.floats(-1e300, 1e300))
    frequencies = data.draw(st.floats(1e-300, 1e300)) * np.linspace(1, 2, bands)
    try:
        scores = score([Candidate(subints, subbands, np.zeros(bins), period, dm, frequencies)])
    except BadCandidate:
        return
    assert (np.abs(scores) < 1e30).all()


@pytest.mark.parametrize("bins", [32, 50, 64, 128, 256, 1024])
@pytest.mark.parametrize("snr", [12, 60])
def test_snr_and_duty_cycle_are_those_injected_at_any_bin_count(bins, snr):
    scores = [named(injected(snr, duty=0.1, bins=bins, seed=seed)) for seed in range(8)]
    assert np.mean([each["snr"] for each in scores]) == pytest.approx(snr, rel=0.12)
    assert np.median([each["duty_cycle"] for each in scores]) == pytest.approx(0.11, rel=0.3)


def test_noise_scores_low():
    assert max(named(injected(0, seed=seed))["snr"] for seed in range(50)) < 5


def test_an_undispersed_signal_is_stronger_at_zero_dm():
    pulsar, interference = named(injected(40)), named(injected(40, true_dm=0))
    assert pulsar["zero_dm_ratio"] < -1 < 1 < interference["zero_dm_ratio"]


def test_dm_error_is_the_relative_error_of_the_dm():
    assert named(injected(200, true_dm=102))["dm_error"] == pytest.approx(0.02, rel=0.25)


def test_a_burst_does_not_persist():
    steady, burst = named(injected(25)), named(injected(25, in_time=np.arange(32) // 4 == 3))
    assert burst["time_without_best_eighth"] < 0.3 < 0.8 < steady["time_without_best_eighth"]


def test_a_narrow_band_signal_is_not_spread():
    broad, narrow = named(injected(25)), named(injected(25, in_band=np.arange(16) // 2 == 3))
    assert narrow["band_without_best_eighth"] < 0.3 < 0.8 < broad["band_without_best_eighth"]


def test_red_noise_is_not_taken_for_a_pulse():
    candidate = injected(0)
    walks = np.random.default_rng(1).normal(0, 8, candidate.subints.shape).cumsum(axis=1)
    scores = named(replace(candidate, subints=(candidate.subints + walks).astype(np.float32)))
    assert scores["time_snr"] < 5
    assert scores["time_redness"] > 2


def test_zapped_rows_are_as_if_they_were_not_there():
    candidate = injected(20)
    zapped = candidate.subbands.copy()
    zapped[:3] = 7
    without = replace(candidate, subbands=candidate.subbands[3:], frequencies_mhz=FREQUENCIES[3:])
    scores = score([replace(candidate, subbands=zapped, cube=None), without])
    # The images show zapped rows, as grey.
    np.testing.assert_allclose(*np.delete(scores, IMAGE_LOGIT, axis=1), rtol=5e-3, atol=5e-3)
    assert scores[0, IMAGE_LOGIT] == pytest.approx(scores[1, IMAGE_LOGIT], abs=1)


@pytest.mark.parametrize("missing", [("time",), ("band",), ("time", "band")])
def test_a_panel_of_one_row_leaves_the_other_evidence(missing):
    def reduced(candidate):
        one_row = candidate.profile[None].astype(np.float32)
        if "time" in missing:
            candidate = replace(candidate, subints=one_row)
        return replace(candidate, subbands=one_row, frequencies_mhz=None) if "band" in missing else candidate

    scores = [named(reduced(injected(20, seed=seed))) for seed in range(20)]
    assert np.median([each["snr"] for each in scores]) == pytest.approx(20, rel=0.25)
    for panel in "time", "band":
        assert (scores[0][f"{panel}_snr"] == 0) == (panel in missing)


def test_a_blank_candidate_is_rejected():
    with pytest.raises(BadCandidate, match=r"^empty"):
        score([with_panels(injected(10), np.zeros_like)])


@pytest.mark.parametrize(("period", "near"), [(0.02, True), (1 / 120, True), (0.0431, False), (1.0, False)])
def test_mains_marks_periods_in_step_with_the_grid(period, near):
    assert (named(replace(injected(10), period_s=period))["mains"] > 1.5) == near


@pytest.mark.parametrize(("hertz", "near"), [(650.05, True), (900, True), (420, True), (641.93, False), (0.5, False)])
def test_mains_harmonic_marks_high_harmonics_of_the_grid(hertz, near):
    assert (named(replace(injected(10), period_s=1 / hertz))["mains_harmonic"] > 1) == near


def test_one_compiled_call_refines_and_scores_a_fold_and_serves_every_kind_of_array():
    folds = [Injection(snr).as_pfd() for snr in (0, 20)] + [Injection(20, drift=0.3).as_phcx()]
    frozen = np.asfortranarray(folds[2].subints, np.float64)
    frozen.flags.writeable = False
    folds.append(replace(folds[2], subints=frozen, frequencies_mhz=None))
    with patch.object(examining, "_examine", wraps=examining._examine) as call:
        at_once = score(folds)
    assert call.call_count == len(folds)
    assert np.array_equal(at_once, score(map(refine, folds)))
    assert len(examining._examine.signatures) == 1
