import shutil
from dataclasses import replace

import numpy as np
import pytest

import psrvote as library
from psrvote.labelled.label_file import LabelFile
from psrvote.labelled.labels import Opinion
from psrvote.run import open_run
from psrvote.simulate import draw
from psrvote.training.tuning import Role, SurveySample, tune
from running import psrvote


@pytest.fixture(scope="module")
def run(survey, tmp_path_factory):
    psrvote("run", survey, "--out", folder := tmp_path_factory.mktemp("tuning") / "run", "--images", "none")
    return folder


@pytest.fixture(scope="module")
def simulated():
    """The scores of pulsars and of other candidates."""
    counts = {1: 900, 0: 200}
    return [library.score(draw(11, index, share).candidate() for index in range(counts[share])) for share in counts]


def test_a_surveys_own_interference_loses_its_votes_and_no_kind_of_pulsar_does(simulated):
    """The interference is like faint pulsars but for its period. Pulsars lie among it, and no injection is slow."""
    shipped, (pulsars, others), rng = library.load_model(), simulated, np.random.default_rng(1)
    period, votes = shipped.columns.index("log_period"), shipped.vote(pulsars).votes
    birdies = np.repeat(pulsars[(votes > 0) & (votes < 10)], 8, axis=0) * rng.normal(1, 0.02, (1, pulsars.shape[1]))
    birdies[:, shipped.columns.index("mains")], birdies[:, period] = 3, rng.normal(-1.7, 0.01, len(birdies))
    birdies = birdies[shipped.vote(birdies).votes < 10]
    is_slow, hidden = pulsars[:, period] > 0, pulsars[votes == 10][:20]
    parts = {Role.UNLABELLED: np.vstack([others, birdies]), Role.PROMISING: hidden, Role.INJECTED: pulsars[~is_slow]}
    roles = np.repeat(list(parts), list(map(len, parts.values())))
    scores = np.vstack(list(parts.values())).astype(np.float32)
    tuning = tune(shipped, SurveySample(scores, roles, np.ones(len(roles)), rng.integers(40, size=len(roles))))
    assert tuning.has_gained and tuning.after.others_with_a_vote < tuning.before.others_with_a_vote / 2
    assert tuning.committee.vote(hidden).votes.min() > 0
    assert np.mean(tuning.committee.vote(pulsars[is_slow]).votes > 0) > np.mean(votes[is_slow] > 0) - 0.03
    assert "gained nothing" not in tuning.describe()
    assert "gained nothing" in replace(tuning, after=tuning.before).describe()


def test_what_may_be_a_pulsar_is_never_held_against_the_nets_and_labels_prevail(run, tmp_path):
    run = open_run(shutil.copytree(run, tmp_path / "run"))
    table = run.to_pandas()
    liked, ignored = (table[table.votes == votes].iloc[0] for votes in (10, 0))
    for row, verdict in (liked, "noise"), (ignored, "pulsar"):
        LabelFile(run.path).set(row.id, row.path, "ann", Opinion(verdict, "ann"))
    sample = SurveySample.of(run, library.load_model(), 0, 1, injections=60)
    assert [sample.roles[row.name] for row in (liked, ignored)] == [Role.NON_PULSAR, Role.PULSAR]
    assert Role.UNLABELLED not in sample.roles[: len(table)][table.votes == 10]
    assert 10 < sample.are(Role.DECOY).sum() < 35


def test_the_command_needs_no_labels_and_its_model_votes_on_the_run(run, tmp_path, monkeypatch):
    monkeypatch.setattr(SurveySample.of.__func__, "__defaults__", (600,))
    monkeypatch.setattr("psrvote.training.tuning._FEWEST_STEPS", 50)
    assert "On pointings that the nets had not seen" in psrvote("train", run, "--out", tmp_path / "model").stdout
    psrvote("run", run, "--out", tmp_path / "again", "--model", tmp_path / "model", "--images", "none")
    before, after = (open_run(each).to_pandas().votes for each in (run, tmp_path / "again"))
    assert after[before == 10].min() > 0 and open_run(tmp_path / "again").model != open_run(run).model


def test_evaluate_gives_no_survey_rates_from_reviewed_labels_and_does_not_contradict_itself(run, tmp_path):
    run = open_run(shutil.copytree(run, tmp_path / "run"))
    for number, row in enumerate(run.to_pandas(1).itertuples()):
        LabelFile(run.path).set(row.id, row.path, "ann", Opinion("pulsar" if number % 4 else "noise", "ann"))
    psrvote("train", run.path / "labels.csv", "--out", tmp_path / "model")
    told = psrvote("evaluate", run.path / "labels.csv", "--model", tmp_path / "model").output
    assert "in the survey" not in told and "does not remember" not in told and "top of" in told
