import numpy as np
import pytest

from psrvote.sifting import find_groups

RING = np.radians(np.arange(6) * 60)
PARKES_BEAMS = {
    "ra_deg": 270 + np.r_[0, 0.51 * np.cos(RING), 0.89 * np.cos(RING + np.pi / 6)],
    "dec_deg": -20 + np.r_[0, 0.48 * np.sin(RING), 0.84 * np.sin(RING + np.pi / 6)],
}


def groups_of(signals, votes=10):
    return find_groups(signals, np.broadcast_to(votes, len(signals)))


def test_harmonics_join_under_the_brightest(signals):
    groups = groups_of(signals(period_s=[0.05, 0.1, 0.2, 0.1 * 2 / 3, 0.0837], snr=[20, 40, 25, 12, 30]))
    assert groups.group.tolist() == [1, 1, 1, 1, 2]
    assert groups.best.tolist() == [1, 1, 1, 1, 4]
    assert groups.size.tolist() == [4, 4, 4, 4, 1]
    assert (groups.numerator.tolist(), groups.denominator.tolist()) == ([1, 1, 2, 2, 1], [2, 1, 1, 3, 1])


def test_the_best_member_has_most_votes_so_that_a_group_never_leaves_the_shortlist(signals):
    groups = groups_of(signals(period_s=[0.1, 0.05], snr=[40, 20]), votes=[7, 10])
    assert groups.best.tolist() == [1, 1]
    assert (groups.numerator[0], groups.denominator[0]) == (2, 1)


def test_a_harmonic_of_a_detection_on_another_day_joins_too(signals):
    seen = signals(
        period_s=[0.1, 0.10001, 0.10001 / 3],
        mjd=[55_000, 55_200, 55_200],
        dec_deg=[-20, -20.3, -20.3],
        snr=[50, 30, 15],
    )
    groups = groups_of(seen)
    assert (groups.group.tolist(), groups.denominator.tolist()) == ([1, 1, 1], [1, 1, 3])


def test_neighbours_join_wherever_they_are_on_the_sky(signals):
    rng = np.random.default_rng(1)
    ra, dec = rng.uniform(0, 360, 300), np.degrees(np.arcsin(rng.uniform(-0.999, 0.999, 300)))
    seen = signals(
        period_s=np.repeat(0.01 * 1.0071 ** np.arange(300), 2),
        ra_deg=np.repeat(ra, 2),
        dec_deg=np.repeat(dec, 2) + np.tile([0, 0.9], 300),
        mjd=55_000 + np.arange(600),
    )
    group = groups_of(seen).group
    assert (group[::2] == group[1::2]).all()


@pytest.mark.parametrize(
    "difference",
    [
        {"dm": [100, 140]},
        {"period_s": [0.1, 0.1001]},
        {"dec_deg": [-20, -25], "mjd": [55_000, 55_001]},
        {"dec_deg": [-20, 40]},
        {"period_s": [np.nan, np.nan]},
        {"ra_deg": np.nan, "mjd": [np.nan, np.nan]},
    ],
)
def test_signals_that_differ_or_cannot_be_compared_stay_apart(signals, difference):
    assert groups_of(signals(**difference)).group.tolist() == [1, 2]


@pytest.mark.parametrize("absent", ["dm", "ra_deg", "mjd", "duration_s", "low_mhz", "snr", "duty_cycle"])
def test_harmonics_join_on_what_their_files_say(signals, absent):
    assert groups_of(signals(period_s=[0.1, 0.05], **{absent: np.nan})).group.tolist() == [1, 1]


def test_a_drifting_chain_does_not_become_one_group(signals):
    groups = groups_of(signals(period_s=0.1 * (1 + 1e-4 * np.arange(100)), mjd=55_000 + np.arange(100)))
    assert groups.size.max() <= 61  # No more than the tightest orbit could span.


def test_unrelated_signals_seldom_join_or_get_flagged(signals):
    rng = np.random.default_rng(1)
    pointing = rng.integers(1000, size=20_000)
    strangers = signals(
        period_s=rng.lognormal(-1, 1, len(pointing)),
        dm=rng.lognormal(5, 0.8, len(pointing)),
        snr=rng.uniform(8, 50, len(pointing)),
        ra_deg=0.36 * pointing,
        mjd=55_000 + pointing,
    )
    groups = groups_of(strangers)
    assert np.mean(groups.best != np.arange(len(strangers))) < 0.005
    assert not groups.many_beams.any()


def test_a_signal_as_strong_in_every_beam_is_flagged_with_its_harmonics(signals):
    beams = {name: np.append(values, values[0]) for name, values in PARKES_BEAMS.items()}
    groups = groups_of(signals(**beams, period_s=[0.1] * 13 + [0.05], snr=np.linspace(30, 12, 14)))
    assert groups.size.tolist() == [14] * 14
    assert groups.many_beams.all()


def test_a_bright_pulsar_that_fades_from_beam_to_beam_is_not_flagged(signals):
    groups = groups_of(signals(**PARKES_BEAMS, snr=[500] + [40] * 6 + [12] * 6))
    assert groups.size.tolist() == [13] * 13
    assert not groups.many_beams.any()


def test_closely_packed_beams_tell_a_source_from_interference(signals):
    x, y = 0.006 * (np.indices((9, 9)).reshape(2, -1) - 4)
    beams = {"ra_deg": 270 + x, "dec_deg": -20 + y}
    assert not groups_of(signals(**beams, snr=7 + 100 * 0.5 ** ((x**2 + y**2) / 0.006**2))).many_beams.any()
    assert groups_of(signals(**beams, snr=20)).many_beams.all()


def test_a_period_that_recurs_all_over_the_sky_is_flagged_but_a_pulsar_at_that_period_is_not(signals):
    period = 0.02 * (1 + 1e-4 * np.sin(np.arange(13)))
    seen = signals(period_s=period, ra_deg=27 * np.arange(13), mjd=55_000 + np.arange(13), dm=[1] * 12 + [200])
    assert groups_of(seen).many_beams.tolist() == [True] * 12 + [False]


def test_a_pulsar_that_is_observed_again_and_again_is_not_flagged(signals):
    orbit = 0.1 * (1 + 8e-4 * np.sin(np.arange(200)))
    assert not groups_of(signals(period_s=orbit, mjd=55_000 + np.arange(200))).many_beams.any()


def test_no_candidates_make_no_groups(signals):
    assert groups_of(signals(period_s=[])).group.size == 0


def test_the_best_member_is_the_fundamental_though_a_harmonic_is_brighter(signals):
    seen = signals(period_s=[0.025, 0.1, 0.2], snr=[3000, 400, 9], file_pulses=1)
    groups = find_groups(seen, np.full(3, 10))
    assert groups.best.tolist() == [1, 1, 1]
    assert (groups.numerator / groups.denominator).tolist() == [0.25, 1, 2]


def test_signals_with_no_position_or_date_stay_alone_and_a_date_is_enough_to_join(signals):
    nowhere = {"ra_deg": np.nan, "dec_deg": np.nan, "snr": [10, 30]}
    assert find_groups(signals(mjd=np.nan, **nowhere), np.ones(2, int)).group.tolist() == [2, 1]
    assert find_groups(signals(**nowhere), np.ones(2, int)).group.tolist() == [1, 1]


def test_a_night_across_midnight_is_one_day_and_gives_no_evidence(signals):
    once, one_night, two = (groups_of(signals(mjd=6e4 + np.array(days))) for days in ([0.95], [0.95, 1.05], [0, 9]))
    assert one_night.size.tolist() == two.size.tolist() == [2, 2]
    assert one_night.log_odds[0] == pytest.approx(once.log_odds[0], abs=0.1)
    assert two.log_odds[0] > once.log_odds[0] + 3
