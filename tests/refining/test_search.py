from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrvote
from injecting import DM, PERIOD, Injection, in_rows
from psrvote import refine
from psrvote.candidate import LIGHT_M_S
from psrvote.errors import UsageError
from psrvote.inputs import read_candidates
from psrvote.scores.facts import FACTS, facts_of
from psrvote.show.report.cards import facts

FORMS = ["as_pfd", "as_psrfits", "as_phcx"]
TURN = st.floats(-1, 1)


def errors_in_turns(found, pulsar):
    per_turn, swept = PERIOD**2 / pulsar.duration_s, replace(pulsar, sweep=1).true_dm - DM
    return np.array(
        [
            (found.period_s - pulsar.true_period_s) / per_turn,
            ((found.p_dot or 0) - pulsar.true_p_dot) * pulsar.duration_s / per_turn / 8,
            (found.dm - pulsar.true_dm) / swept,
        ]
    )


@pytest.mark.parametrize("form", FORMS[:2])
@given(drift=TURN, bend=TURN, sweep=TURN, snr=st.sampled_from([25, 1000]))
def test_a_cube_is_refined_from_a_turn_off_in_everything(form, drift, bend, sweep, snr):
    pulsar = Injection(snr, drift=drift, bend=bend, sweep=sweep)
    found = refine(getattr(pulsar, form)())
    assert np.abs(errors_in_turns(found, pulsar)).max() < 0.03
    assert found.snr == pytest.approx(snr, rel=0.25)
    assert (found.file_period_s, found.file_dm) == pytest.approx((PERIOD, DM))


@pytest.mark.parametrize("offsets", [{"drift": 1}, {"drift": -0.6, "bend": 0.8}, {"sweep": -1}, {"sweep": 0.4}])
def test_two_panels_are_each_refined(offsets):
    pulsar = Injection(25, **offsets)
    found = refine(pulsar.as_phcx())
    errors = errors_in_turns(found, pulsar)
    assert np.abs(errors[2] if "sweep" in offsets else errors[:2]).max() < 0.03
    assert found.snr == pytest.approx(25, rel=0.25)
    assert (found.time_focus < 0.6, found.band_focus < 0.6) == ("sweep" in offsets, "drift" in offsets)


def test_a_faint_narrow_pulse_is_found_with_period_and_dm_both_off():
    pulsars = [
        Injection(13, 0.02, drift=0.5 * np.cos(n), sweep=0.5 * np.sin(n), shape=(32, 32, 128)) for n in range(40)
    ]
    assert np.mean([refine(pulsar.as_pfd(seed)).snr > 9 for seed, pulsar in enumerate(pulsars)]) >= 0.9


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pulsar", [Injection(12), Injection(200), Injection(100, gains=in_rows(range(10, 16)))])
def test_about_two_thirds_of_true_values_lie_within_the_uncertainties(form, pulsar):
    within = []
    for seed in range(100):
        drift, bend, sweep = np.random.default_rng(seed).uniform(-0.02, 0.02, 3)
        truth = replace(pulsar, drift=drift, bend=bend, sweep=sweep)
        found = refine(getattr(truth, form)(seed))
        errors = found.period_s - truth.true_period_s, found.p_dot - truth.true_p_dot, found.dm - truth.true_dm
        within.append(np.abs(errors) < (found.period_sigma_s, found.p_dot_sigma, found.dm_sigma))
    assert np.mean(within) == pytest.approx(0.68, abs=0.12)


@pytest.mark.parametrize("jerk", [-0.9, -0.3, 0.08, 0.5])
def test_jerk_is_fitted_where_the_pulse_shows_it(jerk):
    pulsar = Injection(40, drift=0.2, jerk=jerk)
    found = refine(pulsar.as_pfd())
    assert found.p_dot_dot == pytest.approx(48 * jerk * PERIOD**2 / pulsar.duration_s**3, rel=0.25)
    assert np.abs(errors_in_turns(found, pulsar)).max() < 0.04
    assert found.snr > 33


def test_no_jerk_is_fitted_where_there_is_none():
    assert sum(bool(refine(Injection(20, bend=0.3).as_pfd(seed)).p_dot_dot) for seed in range(50)) <= 1


def test_the_period_holds_at_the_middle_and_takes_in_the_files_own_derivative():
    pulsar, p_dot = Injection(100, bend=0.2), 1e-8
    found = refine(replace(pulsar.as_pfd(), p_dot=p_dot))
    assert found.period_s == pytest.approx(PERIOD + p_dot * pulsar.duration_s / 2, abs=4 * found.period_sigma_s)
    assert found.p_dot == pytest.approx(p_dot + pulsar.true_p_dot, abs=4 * found.p_dot_sigma)
    assert found.acceleration_m_s2 == pytest.approx(LIGHT_M_S * found.p_dot / found.period_s)


def test_noise_mostly_keeps_the_files_values_and_gains_no_pulse():
    found = [refine(Injection(0).as_pfd(seed)) for seed in range(200)]
    assert np.mean([(each.period_s, each.dm, each.dm_sigma) == (PERIOD, DM, None) for each in found]) > 0.9
    assert max(each.snr for each in found) < 7


@pytest.mark.parametrize("form", ["as_pfd", "as_phcx"])
def test_a_pulsar_is_not_left_for_stronger_interference_nearby(form):
    pulsar, sweep_to_zero = Injection(15), -DM / (Injection(sweep=1).true_dm - DM)
    for rival in Injection(drift=0.9), Injection(sweep=sweep_to_zero):
        with_it, without = (replace(rival, snr=snr).cube(1, DM * (form == "as_pfd")) for snr in (25, 0))
        found = refine(getattr(pulsar, form)(interference=with_it - without))
        assert np.abs(errors_in_turns(found, pulsar)).max() < 0.1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pulses", [2, 3, 4, 7])
def test_a_fold_at_a_multiple_gives_the_fundamental(form, pulses):
    found = refine(getattr(Injection(25, 0.08 / pulses, pulses=(1,) * pulses, shape=(32, 16, 128)), form)())
    assert found.file_pulses == pulses
    assert found.period_s == pytest.approx(PERIOD / pulses, rel=1e-5)
    assert found.snr == pytest.approx(25, rel=0.25)
    assert found.duty_cycle < 0.2


@pytest.mark.parametrize(("snr", "interpulse"), [(8, 0), (10, 0.3), (20, 0.5), (200, 0.8)])
def test_an_interpulse_does_not_halve_the_period(snr, interpulse):
    assert {refine(Injection(snr, pulses=(1, interpulse)).as_pfd(seed)).file_pulses for seed in range(30)} == {1}


def test_what_a_file_lacks_is_not_refined():
    candidate = Injection(30, drift=0.5).as_pfd()
    found = refine(replace(candidate, duration_s=None, frequencies_mhz=None))
    assert (found.period_s, found.period_sigma_s, found.dm, found.dm_sigma) == (PERIOD, None, DM, None)
    assert found.snr > 24


def test_read_gives_the_files_fold_and_score_the_refined_one():
    candidate = Injection(30, drift=0.5).as_pfd()
    before, refined = candidate.subints.copy(), refine(candidate)
    np.testing.assert_array_equal(candidate.subints, before)
    assert refine(refined) is refined
    np.testing.assert_array_equal(psrvote.score([candidate]), psrvote.score([refined]))
    assert psrvote.score([candidate], refine=False)[0, 0] < 0.5 * psrvote.score([candidate])[0, 0]
    np.testing.assert_array_equal(*(psrvote.score([candidate], "lyon8", refine) for refine in (True, False)))
    with pytest.raises(UsageError, match="defined on a file's own fold"):
        psrvote.score([refined], "lyon8")


def test_panels_that_a_program_has_replaced_are_the_ones_refined():
    noise = Injection(0).as_pfd()
    assert refine(replace(Injection(50).as_pfd(), subints=noise.subints, subbands=noise.subbands)).snr < 6


def test_a_dm_that_a_narrow_band_cannot_measure_stays_the_searchs_and_says_so(data):
    found = {path.rpartition("/")[2]: refine(fold) for path, fold in read_candidates([data / "narrow-band.tar.xz"])}
    for name in "J1810-197_ETTUS.ar", "J1810-197_2019-02-24.ar", "J0820-1350.ar":
        assert (found[name].dm, found[name].dm_sigma) == (found[name].file_dm, None)
        assert dict(facts(dict(zip(FACTS, facts_of(found[name]), strict=True))))["DM"].endswith("unmeasured")
    measured = found["J1824-1945.ar"]
    assert measured.dm == pytest.approx(224.4, abs=3 * measured.dm_sigma) and measured.dm != measured.file_dm


@pytest.mark.parametrize("form", ["as_pfd", "as_phcx"])
@pytest.mark.parametrize("files_dm", [-0.2, 0.0, 0.3])
def test_no_dm_is_negative(form, files_dm):
    """The signal's own is below zero."""
    for seed in range(5):
        found = refine(replace(getattr(Injection(30, sweep=-0.05), form)(seed), dm=files_dm))
        assert found.dm == 0 and found.dm_sigma > 0
