from pathlib import Path

import numpy as np
import pytest

import psrvote
import running
from psrvote.candidate import LIGHT_M_S
from psrvote.observatories import speed_towards
from psrvote.scores.facts import FACTS
from psrvote.sifting import Signals, load_catalogue, match_known
from psrvote.simulate import SurveyPlan, draw_detections, write_detections
from psrvote.sky import directions

EXAMPLE = Path(__file__).parents[2] / "configs" / "survey.yaml"


def detections(**settings):
    return draw_detections(SurveyPlan(**settings), seed=1).to_pandas()


def test_a_seed_names_a_survey_and_an_empty_one_has_every_column():
    plan = SurveyPlan(noise=50, decoys=50, days=3)
    first, again, other = (draw_detections(plan, seed)["period_s"] for seed in (1, 1, 2))
    assert first == again != other
    assert set(FACTS) < set(detections().columns)


@pytest.mark.parametrize("overlap", [0.3, 0.95])
def test_beams_overlap_as_asked_and_a_pulsar_fades_as_a_point_source(overlap):
    seen = detections(fields=1, beams=19, overlap=overlap, pulsars=[{"count": 300, "snr": 100}])
    beams = directions(*seen.groupby("beam")[["ra_deg", "dec_deg"]].first().to_numpy().T)
    halfway_deg = np.degrees(np.linalg.norm(beams[1:7] - beams[0], axis=1)) / 2
    np.testing.assert_allclose(0.5 ** ((halfway_deg / 0.01) ** 2), overlap, rtol=1e-4)
    away = directions(seen.ra_deg, seen.dec_deg) - directions(seen.true_ra_deg, seen.true_dec_deg)
    seen["away_deg"] = np.degrees(np.linalg.norm(away, axis=1))
    seen["on_axis"] = seen.true_snr * 2 ** ((seen.away_deg / 0.01) ** 2)
    pulsars = seen.groupby("source")
    assert (pulsars.on_axis.max() / pulsars.on_axis.min()).max() < 1.001
    assert pulsars.true_snr.max().tolist() == [100] * 300
    assert pulsars.away_deg.min().max() == pytest.approx(halfway_deg[0] * 2 / np.sqrt(3), rel=0.1)


def test_a_double_neutron_star_traces_its_ellipse():
    orbit = {"binary_share": 1, "orbit_days": 0.1, "companion_suns": 1.3, "period_s": 0.023}
    seen = detections(days=20, pulsars=[{"count": 30, "snr": 20, "days": 12, **orbit}])
    assert seen.groupby("source").day.nunique().tolist() == [12] * 30
    rate = 2 * np.pi / 8640
    speed = (seen.apparent_period_s / 0.023 - 1) + 1j * seen.true_acceleration_m_s2 / LIGHT_M_S / rate
    np.testing.assert_allclose(np.abs(speed), rate * seen.true_a1_s, rtol=1e-3)
    assert 0.9e-3 < np.abs(speed).max() < 1.1e-3  # As in J0737−3039A.
    assert np.std((seen.period_s - seen.apparent_period_s) / seen.period_sigma_s) == pytest.approx(1, abs=0.15)


def test_interference_is_flat_across_beams_and_steady_at_the_telescope():
    seen = detections(fields=5, days=4, beams=7, shared_interference=3, local_interference=4, interference_snr=30)
    assert sorted(seen.groupby("source").mjd.nunique() > 1) == [False] * 4 + [True] * 3
    assert seen.groupby(["source", "mjd"]).true_snr.nunique().max() == 1
    doppler = np.array([speed_towards(None, row.mjd, row.ra_deg, row.dec_deg) for row in seen.itertuples()])
    moved = seen.apparent_period_s / seen.true_period_s - 1
    assert np.abs(moved - doppler).max() < 5e-6 < 5e-5 < np.ptp(moved)


def test_a_cluster_shares_a_dm_with_its_narrow_search_and_decoys_never_return():
    members = {"count": 20, "in_clusters": True}
    seen = detections(days=3, clusters=1, cluster_search_range=0.1, pulsars=[members], decoys=200, noise=200)
    dm = seen.true_dm / seen.true_dm[seen.in_cluster].mean()
    assert 0.005 < dm[seen.in_cluster].std() < 0.02
    assert dm[seen.field == 0].between(0.89, 1.11).all() and dm[seen.field > 0].std() > 0.5
    assert seen.source[seen.label == 0].is_unique


def test_folds_hold_what_the_table_says_and_match_the_catalogue(tmp_path):
    pulsars = {"count": 5, "snr": 25, "harmonics": 2, "binary_share": 0.5, "known_share": 1, "in_clusters": True}
    plan = SurveyPlan(days=3, clusters=1, pulsars=[pulsars], decoys=4, decoy_snr=12, noise=3, local_interference=4)
    truth = write_detections(tmp_path, plan, seed=2).to_pandas()
    assert set(truth.kind) == {"pulsar", "decoy", "noise", "interference"}
    truth = truth[truth.kind.isin(["pulsar", "decoy"]) & (truth.numerator == truth.denominator)]
    folds = [psrvote.refine(psrvote.read(tmp_path / path)) for path in truth.path]
    found = Signals.of(folds)
    np.testing.assert_allclose(
        [found.ra_deg, found.dec_deg, found.mjd], truth[["ra_deg", "dec_deg", "mjd"]].T, atol=1e-5
    )
    assert np.median(found.snr / truth.snr) == pytest.approx(1, abs=0.1)
    assert np.median(np.abs(found.period_s - truth.apparent_period_s) / truth.period_sigma_s) < 1.5
    p_dot = truth.true_acceleration_m_s2 * truth.period_s / LIGHT_M_S
    assert np.percentile(np.abs([fold.p_dot for fold in folds] - p_dot) / truth.p_dot_sigma, 90) < 4

    catalogue = load_catalogue(tmp_path / "catalogue.csv")
    matches = match_known(found, catalogue)
    assert [catalogue.names[pulsar] for pulsar in matches.pulsar] == [f"SIM{n}" for n in truth.source[truth.known]]
    assert set(catalogue.clusters.values()) == {"Sim 0"}


def test_interference_is_as_flat_across_the_beams_in_its_folds(tmp_path):
    plan = SurveyPlan(beams=7, local_interference=8, interference_snr=30)
    truth = write_detections(tmp_path, plan).to_pandas()
    truth["found"] = Signals.of(psrvote.read(tmp_path / path) for path in truth.path).snr
    signals = truth.groupby("source").found
    assert (signals.std() / signals.mean()).median() < 0.08


def test_the_example_runs_as_a_command(tmp_path):
    running.psrvote("simulate", "--survey", EXAMPLE, "--out", tmp_path, "--only-truth")
    assert {row["kind"] for row in running.rows_of(tmp_path / "truth.csv")} == {
        "pulsar",
        "decoy",
        "noise",
        "interference",
    }
    assert sorted(path.name for path in tmp_path.iterdir()) == ["catalogue.csv", "truth.csv"]


@pytest.mark.parametrize(
    "settings",
    [{"clusters": 9}, {"pulsars": [{"count": 1, "days": 2}]}, {"pulsars": [{"count": 1, "in_clusters": True}]}],
)
def test_settings_that_do_not_fit_together_are_refused(settings):
    with pytest.raises(ValueError, match=r"more clusters|more days|clusters is 0"):
        SurveyPlan(**settings)
