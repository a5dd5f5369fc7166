"""Links, positions and orbits, on tables of detections."""

import tarfile

import numpy as np
import pytest

import psrvote
from psrvote.observatories import earth_speeds_towards, speed_towards
from psrvote.sifting import Signals, find_groups, orbits
from psrvote.sifting.detections import detections_of
from psrvote.sifting.nearby import FIELD_RAD, _nearest_places
from psrvote.sifting.sightings import find_sightings
from psrvote.simulate import SurveyPlan, draw_detections
from psrvote.sky import directions

MEERKAT = {"low_mhz": 870, "high_mhz": 1700, "duration_s": 7200, "duty_cycle": 0.1}


def groups_of(signals, votes=10):
    return find_groups(signals, np.broadcast_to(votes, len(signals)))


def test_folds_with_no_vote_add_up_over_days_but_not_within_one(signals):
    once = groups_of(signals(snr=5), 0).log_odds[0]
    days, folds = (groups_of(signals(snr=5, mjd=55_000 + step * np.arange(8)), 0) for step in (7, 0))
    assert days.size.tolist() == folds.size.tolist() == [8] * 8
    assert days.log_odds[0] > once + 12 and folds.log_odds[0] == pytest.approx(once, abs=0.3)


def test_what_is_plainly_no_pulsar_gains_little_by_coming_back_at_a_dm_of_zero(signals):
    seen = signals(snr=30, dm=0, mjd=55_000 + 7 * np.arange(8))
    assert groups_of(seen, 0).log_odds[0] < groups_of(seen[:1], 0).log_odds[0] + 1


@pytest.mark.parametrize("change", [1.05e-3 * np.array([1, -1, 0.3, -0.6, 0.9]), 4e-4 * np.arange(5)])
def test_a_double_neutron_star_and_a_young_pulsar_are_each_one_group(signals, change):
    assert groups_of(signals(period_s=0.0227 * (1 + change), mjd=55_000 + 365 * np.arange(5))).size.tolist() == [5] * 5


@pytest.mark.parametrize("days", [0, 30])
def test_ter5_au_is_no_harmonic_of_ter5_ao(signals, days):
    pair = signals(period_s=[0.00454899, 0.00227438], dm=[238.18, 238.205], mjd=[59_000, 59_000 + days], **MEERKAT)
    assert groups_of(pair).size.tolist() == [1, 1]


def test_two_pulsars_of_nearly_one_period_keep_their_own_days(signals):
    period_s, mjd = [0.004346] * 2 + [0.004343] * 4, 59_000 + 20 * np.array([0, 1, 1, 2, 3, 4])
    seen = signals(period_s=period_s, mjd=mjd, dm=24.4, snr=[40, 30, 20, 20, 20, 20], **MEERKAT)
    assert groups_of(seen).group.tolist() == [1, 1, 2, 2, 2, 2]


def test_a_fold_at_a_wrong_dm_joins_only_a_pulsar_that_is_bright_enough_to_explain_it(signals):
    assert groups_of(signals(dm=[100, 140], snr=[60, 10])).size.tolist() == [2, 2]
    assert groups_of(signals(dm=[100, 140], snr=[12, 10])).size.tolist() == [1, 1]


def test_a_real_pulsars_high_harmonics_are_one_group_without_the_mains(data, tmp_path):
    with tarfile.open(data / "searched.tar.xz") as archive:
        archive.extractall(tmp_path, [file for file in archive if "GBT_J1807" in file.name], filter="data")
    seen = Signals.of(map(psrvote.read, sorted(tmp_path.rglob("*.pfd"))))
    groups, is_mains = groups_of(seen), np.abs(seen.period_s - 0.008342) < 1e-6
    assert groups.size[is_mains].tolist() == [1] and set(groups.size[~is_mains]) == {len(seen) - 1}
    assert groups.denominator.max() == 53 and seen.period_s[groups.best[0]] == pytest.approx(0.1637, abs=1e-4)


def test_a_clusters_dm_counts_unless_the_search_tried_no_other(signals):
    rng = np.random.default_rng(1)

    def gain(noise_dm):
        dm, votes = np.r_[238, 236, 239, 241, 240, 400, noise_dm], np.r_[10, 10, 10, 10, 3, 3, [0] * 200]
        log_odds = groups_of(signals(period_s=rng.uniform(0.002, 0.01, 206), dm=dm, snr=8, **MEERKAT), votes).log_odds
        return log_odds[4] - log_odds[5]

    assert gain(rng.uniform(5, 1000, 200)) > 3 and gain(rng.uniform(234, 243, 200)) < 0.5


def test_a_doubtful_fold_stands_higher_in_a_quiet_pointing_than_in_one_full_of_its_like(signals):
    rng, pointing = np.random.default_rng(1), np.repeat(np.arange(10), 60)
    votes = np.where((pointing == 0) | (np.arange(600) % 60 == 0), 5, 0)
    where = {"mjd": 55_000 + pointing, "ra_deg": 30 * pointing}
    seen = signals(period_s=rng.lognormal(-3, 2, 600), dm=rng.uniform(10, 900, 600), **where)
    log_odds = groups_of(seen, votes).log_odds
    assert log_odds[60] > log_odds[0] + 1.5


def test_with_no_positions_or_dates_the_order_is_the_folds(signals):
    probability = np.random.default_rng(1).random(50)
    seen = signals(period_s=np.full(50, 0.1), ra_deg=np.nan, mjd=np.nan)
    assert (np.argsort(find_groups(seen, np.ones(50, int), probability).log_odds) == np.argsort(probability)).all()


@pytest.mark.parametrize("overlap", [0.3, 0.7, 0.95])
def test_positions_lie_within_their_ellipses_about_as_often_as_they_should(overlap):
    pulsars = [{"count": 300, "snr": (8, 80)}]
    table = draw_detections(SurveyPlan(fields=60, beams=37, overlap=overlap, pulsars=pulsars, noise=9000), 2)
    seen, _ = find_sightings(detections_of(Signals.from_columns(table), 0, table["label"]))
    seen = seen[(seen["fold"] > 0) & (seen["east_sigma"] > 0)]
    truth = table.take(seen["row"]).to_pandas()
    east = np.radians((truth.true_ra_deg - truth.ra_deg + 180) % 360 - 180) * np.cos(np.radians(truth.dec_deg))
    x = (east - seen["east"]) / seen["east_sigma"]
    y = (np.radians(truth.true_dec_deg - truth.dec_deg) - seen["north"]) / seen["north_sigma"]
    squared = (x**2 - 2 * seen["correlation"] * x * y + y**2) / (1 - seen["correlation"] ** 2)
    assert len(seen) > 280 and 0.3 < np.mean(squared < 1) < 0.55 and np.mean(squared < 4) > 0.8
    assert seen["beams_odds"].min() > -1


def test_the_nearest_places_are_those_that_a_look_at_every_pair_finds():
    rng = np.random.default_rng(1)
    towards, apart = directions(rng.uniform(0, 40, 300), rng.uniform(-5, 5, 300)), rng.integers(3, size=300)
    every = np.linalg.norm(towards[:, None] - towards, axis=2)
    every[(apart[:, None] != apart) | (every > FIELD_RAD)] = np.inf
    assert _nearest_places(towards, apart, 37)[1] == pytest.approx(np.sort(every, axis=1)[:, :37])


def test_the_quick_speed_of_the_earth_is_the_careful_one():
    mjd = np.linspace(50_000, 62_000, 50)
    quick = earth_speeds_towards(mjd, np.full(50, 100.0), np.full(50, -20.0))
    assert quick == pytest.approx(speed_towards(None, mjd, 100, -20), abs=1e-7)


def timeline(mjd, change, acceleration=np.nan):
    noise = np.random.default_rng(1).normal(size=(2, len(mjd)))
    errors = np.full(len(mjd), 2e-6), np.full(len(mjd), 0.5)
    return orbits.Timeline(
        mjd, 0.03 * (1 + change + errors[0] * noise[0]), errors[0], acceleration + noise[1] / 2, errors[1]
    )


DAYS = 60_000 + np.array([0, 3.1, 11.3, 30.02, 47.4, 80.7, 101.2, 160.55, 190.9])
EARTH = 1e-4 * np.sin(DAYS / 58)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (0, None),
        (EARTH, orbits.WITH_THE_EARTH),
        (1e-6 * (DAYS - 60_000), orbits.SLOWING),
        (-1e-6 * (DAYS - 60_000), orbits.ORBITING),
        (3e-5 * np.sin(DAYS), orbits.ORBITING),
    ],
)
def test_a_moving_period_gets_the_simplest_cause(change, cause):
    assert orbits.cause_of_motion(timeline(DAYS, change), EARTH) == cause


def test_an_orbit_is_found_from_periods_and_accelerations_but_not_from_too_few():
    turning, speed = 2 * np.pi / 0.1022, 1e-3
    phase = turning * (DAYS - 60_000.03)
    seen = timeline(DAYS, speed * np.cos(phase), -speed * 299_792_458 * turning / 86_400 * np.sin(phase))
    orbit = orbits.fit_orbit(seen)
    assert orbit.orbit_days == pytest.approx(0.1022, rel=1e-5) and orbit.orbit_spin_s == pytest.approx(0.03, rel=1e-5)
    assert orbit.orbit_light_s == pytest.approx(speed / turning * 86_400, rel=0.02)
    assert np.cos(turning * (orbit.orbit_node_mjd - 60_000.03)) > 0.99
    assert orbits.fit_orbit(timeline(DAYS[:6], speed * np.cos(phase[:6]))) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_any_values_give_each_candidate_one_group_with_finite_odds(signals, seed):
    rng = np.random.default_rng(seed)
    count, usual = rng.integers(1, 80), signals()
    odd = [np.nan, np.inf, 0, -1, 1e-8, 1e8, 1e30, 90, -90, 360]
    columns = {}
    for name, (value,) in vars(usual).items():
        near = value * (1 + rng.choice([0, 1e-6, 1e-4, 0.1]) * rng.integers(-3, 4, count))
        columns[name] = np.where(
            rng.random(count) < rng.choice([0, 0.2, 1], p=[0.4, 0.5, 0.1]), rng.choice(odd, count), near
        )
    groups = find_groups(Signals(**columns), rng.integers(11, size=count))
    assert np.isfinite(groups.log_odds).all() and (groups.group[groups.best] == groups.group).all()
    assert (np.bincount(groups.group)[groups.group] == groups.size).all()


def test_the_order_of_the_rows_does_not_matter():
    plan = SurveyPlan(days=3, beams=7, pulsars=[{"count": 10, "harmonics": 3}], noise=800, shared_interference=3)
    seen = Signals.from_columns(draw_detections(plan, 1))
    order, probability = np.random.default_rng(1).permutation(len(seen)), 1 / (1 + np.exp(8 - seen.snr).clip(1e-3))
    one, other = (find_groups(seen[rows], np.ones(len(seen), int), probability[rows]) for rows in (slice(None), order))
    assert (one.group[order] == other.group).all() and one.log_odds[order] == pytest.approx(other.log_odds, abs=1e-3)
