"""Small versions of the simulated checks in benchmarks/ranking.py."""

import math

import running
from psrvote.simulate import SurveyPlan, write_detections


def groups_of(folder, **settings):
    """The rows of groups.csv, each with the truth of its best member."""
    truth = write_detections(folder, SurveyPlan(**settings), seed=11).to_pylist()
    running.psrvote("run", folder / "folds", "--out", folder / "run", "--images", "none")
    by_path = {str(folder / row["path"]): row for row in truth}
    return [by_path[row["path"]] | row for row in running.rows_of(folder / "run" / "groups.csv")], len(truth)


def test_faint_pulsars_that_return_rank_above_decoys_that_do_not(tmp_path):
    pulsars = [{"count": 10, "snr": 5.5, "days": 5}]
    groups, _ = groups_of(tmp_path, fields=1, days=8, pulsars=pulsars, decoys=400, decoy_snr=5.5, threshold_snr=1)
    assert len({group["source"] for group in groups[:12] if group["label"]}) >= 9


def test_a_survey_without_pulsars_has_no_more_likely_groups_than_their_odds_promise(tmp_path):
    interference = {"local_interference": 10, "shared_interference": 3}
    groups, candidates = groups_of(tmp_path, fields=4, days=5, beams=3, noise=500, threshold_snr=6, **interference)
    assert groups
    for level in -6, -4, -2, 0:
        promised = candidates * 1e-4 * math.exp(-level)
        assert sum(float(group["log_odds"]) > level for group in groups) <= promised + 2 * math.sqrt(promised)
