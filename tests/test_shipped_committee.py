import csv
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import psrvote
from injecting import Injection
from psrvote.images.opinion import shipped_viewer
from psrvote.images.panels import panel_images
from psrvote.inputs import read_candidates
from psrvote.scores.physical import IMAGE_LOGIT, SEEN
from psrvote.simulate import draw


def votes_for(candidates):
    return psrvote.load_model().vote(psrvote.score(candidates)).votes


@pytest.fixture(scope="module")
def real(data):
    """Real pulsars and real non-pulsars, without the faint ones and the harmonics."""
    with (data / "candidates" / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["note"] not in ("faint", "harmonic")]
    pulsars, others = (
        [psrvote.read(data / "candidates" / row["path"]) for row in rows if row["label"] == label] for label in "10"
    )
    archives = [data / name for name in ("ghrss-interference.tar.gz", "non-pulsars.tar.gz", "effelsberg.tar.xz")]
    return pulsars, others + [each for _, each in read_candidates(archives)]


def test_it_keeps_real_pulsars(real):
    votes = votes_for(real[0])
    assert np.mean(votes == 10) >= 0.95
    assert votes.min() > 0


def test_it_passes_few_real_non_pulsars(real):
    votes = votes_for(real[1])
    assert len(votes) > 850
    assert np.mean(votes == 10) <= 0.003
    assert np.mean(votes > 0) <= 0.02


def test_it_keeps_real_discoveries(data):
    votes = votes_for(each for _, each in read_candidates([data / "discoveries.tar.gz"]))
    assert len(votes) == 104
    assert np.mean(votes == 10) >= 0.93
    assert np.mean(votes > 0) >= 0.98


def test_it_passes_few_simulated_non_pulsars():
    """A radar is a steady pulse near zero DM, which one fold cannot tell from a nearby pulsar."""
    drawn = (draw(14, index, 0) for index in range(1000))
    kinds, scores = zip(*((each.truth.kind, psrvote.score([each.candidate()])[0]) for each in drawn), strict=True)
    votes, is_radar = psrvote.load_model().vote(scores).votes, np.array(kinds) == "radar"
    assert np.mean((votes == 10) & ~is_radar) <= 0.002
    assert np.mean(votes[~is_radar] > 0) <= 0.02
    assert np.mean(votes[is_radar] == 10) <= 0.2


@pytest.mark.parametrize("error", [{"drift": 0.3}, {"bend": 0.2}, {"sweep": 0.3}], ids=str)
def test_it_keeps_faint_simulated_pulsars_that_were_folded_roughly(error):
    assert np.mean(votes_for(Injection(13, **error).as_pfd(seed) for seed in range(40)) == 10) >= 0.9


def test_each_vote_less_lets_more_through():
    votes = votes_for(draw(13, index, 0.5, snr=7).candidate() for index in range(800))
    assert np.bincount(votes, minlength=11).min() >= 5


def test_real_pulsars_get_the_same_votes_with_their_rows_stretched_to_bytes(real):
    def stretched(panel):
        raised = panel - panel.min(axis=1, keepdims=True)
        return np.rint(255 * raised / np.maximum(raised.max(axis=1, keepdims=True), 1e-30))

    folds = [each for each in real[0] if each.origin.endswith(".pfd")]
    as_phcx = [replace(each, subints=stretched(each.subints), subbands=stretched(each.subbands)) for each in folds]
    assert len(folds) == 20
    assert votes_for(as_phcx).tolist() == votes_for(folds).tolist()


def test_the_format_seldom_changes_the_verdict():
    """It does for some rough and dirty folds, which a cube can mend and two panels cannot."""
    survey = [draw(11, index) for index in range(300)]
    as_pfd, as_phcx = (
        votes_for(replace(each, suffix=suffix).candidate() for each in survey).astype(int)
        for suffix in (".pfd", ".phcx")
    )
    assert np.mean(np.abs(as_pfd - as_phcx) <= 2) >= 0.95


def test_it_finds_real_pulsars_in_time_series_and_ephemeris_folds(data):
    folds = [*(data / "formats" / "presto").glob("*.pfd"), *(data / "formats" / "fast").glob("*.pfd")]
    votes = votes_for(map(psrvote.read, folds))
    assert len(votes) == 10
    assert np.mean(votes == 10) >= 0.9
    assert votes.min() > 0


@pytest.mark.parametrize("panel", ["subints", "subbands"])
def test_real_pulsars_are_found_on_one_panel_alone(real, panel):
    def without(candidate):
        frequencies = None if panel == "subbands" else candidate.frequencies_mhz
        one_row = (candidate.profile - candidate.profile.mean())[None].astype(np.float32)
        return replace(candidate, frequencies_mhz=frequencies, **{panel: one_row})

    assert np.mean(votes_for(map(without, real[0])) == 10) >= 0.85


def test_it_keeps_faint_injected_pulsars():
    votes = votes_for(draw(12, index, 1, snr=12.5).candidate() for index in range(300))
    assert np.mean(votes > 0) >= 0.93
    assert np.mean(votes == 10) >= 0.75
    assert np.mean(votes_for(Injection(12.5).as_pfd(seed) for seed in range(100)) == 10) >= 0.95


def test_it_keeps_real_pulsars_in_a_narrow_band(data):
    votes = votes_for(fold for _, fold in read_candidates([data / "narrow-band.tar.xz"]))
    assert votes.tolist() == [10] * 6


def test_it_passes_little_of_the_noise_that_real_searches_fold_from_time_series(data):
    folds = [fold for path, fold in read_candidates([data / "searched.tar.xz"]) if re.search("/(dat|riptide)/n", path)]
    assert len(folds) > 250
    assert np.mean(votes_for(folds) > 0) <= 0.04


def test_the_image_nets_see_all_that_get_several_votes_and_few_others_and_the_committee_heeds_them(real):
    scores = psrvote.score(real[0] + real[1])
    votes, seen = psrvote.load_model().vote(scores), scores[:, SEEN] == 1
    assert seen[votes.votes >= 3].all() and seen[len(real[0]) :].mean() < 0.15
    alone = shipped_viewer().images.vote([panel_images(fold) for fold in real[0]]).probability
    assert expit(scores[: len(real[0]), IMAGE_LOGIT]) == pytest.approx(alone, abs=1e-6)
    doubting = scores[seen]
    doubting[:, IMAGE_LOGIT] -= 5
    assert psrvote.load_model().vote(doubting).votes.sum() < 0.9 * votes.votes[seen].sum()


def test_a_candidates_scores_do_not_depend_on_those_beside_it():
    folds = [draw(15, index).candidate() for index in range(70)]
    assert np.array_equal(psrvote.score(folds), np.vstack([psrvote.score([fold]) for fold in folds]))


def test_a_nearby_slow_pulsar_gets_some_votes_but_not_all():
    """Like J2144-3933. Its fold is that of steady interference."""
    votes = votes_for(replace(Injection(20, 0.02).as_pfd(seed), period_s=8.5, dm=3.3) for seed in range(40))
    assert np.mean(votes > 0) >= 0.95
    assert np.mean(votes == 10) <= 0.5
