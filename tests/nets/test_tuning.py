import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import psrvote as library
from psrvote.errors import UsageError
from psrvote.labelled.label_file import LabelFile
from psrvote.labelled.labels import Opinion
from psrvote.nets.birdies import Birdies
from psrvote.run import open_run
from psrvote.simulate import draw
from psrvote.training import adapt
from psrvote.training.tuning import tune
from running import psrvote, rows_of

SHIPPED = library.load_model()
COLUMNS = list(SHIPPED.columns)
BAND = {"low_mhz": 1200.0, "high_mhz": 1600.0, "duration_s": 600.0}


def votes(model, rows):
    return model.vote(rows[COLUMNS].to_numpy()).votes.astype(int)


def pointed(rows, random):
    number = random.integers(60, size=len(rows))
    return rows.assign(ra_deg=number * 137.5 % 360, dec_deg=number * 43.3 % 90 - 60, mjd=60_000 + number / 100, **BAND)


def again(row, count, random):
    """Further folds of one signal, barycentred for other pointings."""
    rows = pointed(pd.concat([row] * count, ignore_index=True), random)
    rows["snr"] *= random.normal(1, 0.02, count)
    rows["log_period"] += random.uniform(-4e-5, 4e-5, count)
    return rows


@pytest.fixture(scope="module")
def simulated():
    """Pulsars with a vote, and non-pulsars."""
    pulsars, others = (
        pd.DataFrame(library.score(draw(11, index, share).candidate() for index in range(count))[:, : len(COLUMNS)])
        .set_axis(COLUMNS, axis=1)
        .astype(float)
        for share, count in ((1, 600), (0, 300))
    )
    return pulsars[votes(SHIPPED, pulsars) > 0], others


@pytest.fixture(scope="module")
def parts(simulated):
    """A survey by kind. Its birdies look just like the pulsars, half of which are hidden in it."""
    (pulsars, others), random = simulated, np.random.default_rng(0)
    best = pulsars[(votes(SHIPPED, pulsars) == SHIPPED.size) & (pulsars.snr < 30) & (pulsars.log_period < -1.5)]
    birdies = [again(best[n : n + 1].assign(log_period=-2.3 + n / 10), 30, random) for n in range(3)]
    here = {"ra_deg": 10.0, "dec_deg": -20.0}
    return {
        "hidden": pointed(pulsars[::2], random),
        "repeated": again(best[3:4], 30, random).assign(**here),
        "tiled": again(best[4:5], 26, random).assign(ra_deg=random.normal(50, 0.01, 26), dec_deg=5.0, mjd=60_001),
        "birdie": pd.concat(birdies, ignore_index=True),
        "other": pointed(others, random),
    }


@pytest.fixture(scope="module")
def made(parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning")
    table = pd.concat(rows.assign(path=[f"/{kind}/{n}" for n in range(len(rows))]) for kind, rows in parts.items())
    table.to_parquet(folder / "scores.parquet", index=False)
    psrvote("run", folder / "scores.parquet", "--out", folder / "run", "--workers", 1)
    return folder / "run"


@pytest.fixture
def run(made, tmp_path):
    return shutil.copytree(made, tmp_path / "run")


def label(run, verdicts):
    table = open_run(run).to_pandas().set_index("path")
    for path, verdict in verdicts.items():
        LabelFile(run).set(table.id[path], path, "ann", Opinion(verdict, "ann"))


def printed(output, title, kind):
    """Before, entered, left and tuned."""
    row = next(line for line in output[output.index(title) :].splitlines() if kind in line)
    return [int(cell.replace(",", "")) for cell in row.split()[-4:]]


def test_birdies_leave_the_shortlist_and_every_pulsar_keeps_every_vote(run, parts, simulated, tmp_path):
    output = psrvote("train", run, "--out", tmp_path / "model").stdout
    tuned, pulsars = library.load_model(tmp_path / "model"), simulated[0]
    assert np.sum(votes(SHIPPED, pulsars) < SHIPPED.size) > 30
    for rows in pulsars, parts["repeated"], parts["tiled"], parts["other"]:
        np.testing.assert_array_equal(*(model.outputs(rows[COLUMNS]) for model in (SHIPPED, tuned)))
    next_night = again(parts["birdie"][:1], 20, np.random.default_rng(1))
    for rows in parts["birdie"], next_night:
        assert np.median(votes(SHIPPED, rows)) == SHIPPED.size and np.median(votes(tuned, rows)) == 1
        assert 1 <= votes(tuned, rows).min() <= votes(tuned, rows).max() < SHIPPED.size
    elsewhere = next_night.assign(dm=3 * next_night.dm + 10)
    np.testing.assert_array_equal(votes(tuned, elsewhere), votes(SHIPPED, elsewhere))

    psrvote("run", "--out", run, "--model", tmp_path / "model", "--workers", 1)
    before, entered, left, after = printed(output, "The shortlist", "Shown false")
    assert (entered, after) == (0, 0) and before == left == len(rows_of(run / "changes.csv")) > 60
    assert printed(output, "The shortlist", "Others")[1:] == [0, 0, open_run(run).counts[-1]]
    assert "unchanged" in psrvote("train", run, "--from", tmp_path / "model", "--out", tmp_path / "twice").stdout


def test_a_label_prevails_over_the_survey(run, parts):
    label(run, {"/birdie/0": "unsure"})
    tuned = tune(SHIPPED, open_run(run)).committee
    assert len(tuned.birdies) == 2 and votes(tuned, parts["birdie"][:1]) == votes(SHIPPED, parts["birdie"][:1])


def test_labels_of_one_class_take_no_last_vote_and_the_report_is_what_happens(run, parts, simulated, tmp_path):
    """The worst that reviewers can do is to call half of the doubtful pulsars noise."""
    doubtful = np.flatnonzero(votes(SHIPPED, parts["hidden"]) < SHIPPED.size)
    label(run, {f"/hidden/{n}": "noise" for n in doubtful[::2]})
    output = psrvote("train", run, "--out", tmp_path / "model").stdout
    tuned, before = library.load_model(tmp_path / "model"), open_run(run).to_pandas().votes
    assert votes(replace(tuned, earlier=()), simulated[0]).min() == 0 < votes(tuned, simulated[0]).min()

    psrvote("run", "--out", run, "--model", tmp_path / "model", "--workers", 1)
    after = open_run(run).to_pandas().votes
    for title, least in ("The shortlist", SHIPPED.size), ("At least one vote", 1):
        was, now = before >= least, after >= least
        told = np.sum([printed(output, title, kind) for kind in ("Labelled non", "Shown false", "Others")], axis=0)
        assert told.tolist() == [was.sum(), (now & ~was).sum(), (was & ~now).sum(), now.sum()]
    assert len(set(after)) > SHIPPED.size / 2


def test_adapting_twice_keeps_what_either_committee_voted_for(simulated):
    pulsars, others = (rows[COLUMNS].to_numpy() for rows in simulated)
    scores, labels = np.vstack([others[:100], pulsars[:100]]), np.arange(200) < 100
    first = adapt(SHIPPED, scores, labels)
    second = adapt(first, scores, ~labels)
    everything = np.vstack([pulsars, others])
    shipped, once, twice, bare = (
        model.vote(everything).votes > 0 for model in (SHIPPED, first, second, replace(second, earlier=()))
    )
    assert (once & ~shipped & ~bare).any() and (once >= shipped).all() and (twice >= once).all()


def test_a_labelled_pulsar_clears_the_birdie_that_it_lies_in(made, parts):
    tuned = tune(SHIPPED, open_run(made)).committee
    scores = pd.concat([parts["birdie"][:1], parts["other"][:1]])[COLUMNS].to_numpy()
    assert len(adapt(tuned, scores, [1, 0]).birdies) == len(tuned.birdies) - 1


def test_a_run_that_shows_nothing_false_leaves_the_committee_as_it_is(survey, tmp_path):
    psrvote("run", survey, "--out", tmp_path / "run", "--images", "none", "--workers", 1)
    assert "committee is unchanged" in psrvote("train", tmp_path / "run", "--out", tmp_path / "model").stdout
    assert library.load_model(tmp_path / "model").fingerprint == SHIPPED.fingerprint
    assert (
        "reads panels"
        in psrvote("train", tmp_path / "run", "--from", "images", "--out", tmp_path / "x", status=2).stderr
    )


@pytest.mark.parametrize("table", [[[0, 2, 0, 9, 1], [1, 3, 0, 9, 1]], [[0, 1, 0, 9, np.nan]], [[0, 1]]])
def test_damaged_birdies_are_refused(table, tmp_path):
    replace(SHIPPED, birdies=Birdies(np.array(table, float))).save(tmp_path)
    with pytest.raises(UsageError, match="damaged"):
        library.load_model(tmp_path)


def test_evaluate_gives_no_survey_rates_from_reviewed_labels_and_does_not_contradict_itself(run, tmp_path):
    paths = open_run(run).to_pandas(1).path[-60:]
    label(run, {path: "pulsar" if number % 4 else "noise" for number, path in enumerate(paths)})
    psrvote("train", run / "labels.csv", "--out", tmp_path / "model")
    told = psrvote("evaluate", run / "labels.csv", "--model", tmp_path / "model").output
    assert "in the survey" not in told and "does not remember" not in told and "top of" in told
