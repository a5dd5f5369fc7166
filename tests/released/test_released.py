"""Each archive here holds a run on simulated files, with its labels, model and export, as a release wrote them.

Add one whenever a stored format changes, and never remake an earlier one.
"""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray

from psrvote import load_model, open_run
from psrvote.labelled.labels import Opinion
from psrvote.show.review.queue import Filters
from psrvote.show.review.session import ReviewSession
from reviewing import opinions
from running import candidates_in, exported, psrvote, rows_of, scores_of


@pytest.fixture(params=sorted(path.name for path in Path(__file__).parent.glob("*.tar.gz")))
def stored(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(request.param)) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def only(release):
    return pytest.mark.parametrize("stored", [f"{release}.tar.gz"], indirect=True)


def test_a_run_opens_whole(stored):
    assert "State: complete" in psrvote("status", stored / "run").stdout
    for now, then in zip(rows_of(exported(stored / "run")), rows_of(stored / "export.csv"), strict=True):
        # Those releases gave a candidate with no vote no group.
        of_groups = (name for name in then if name.startswith(("group", "many_beams", "status")))
        gained = [name for name in of_groups if not then["group"] and not then[name]]
        assert (now | dict.fromkeys(gained, "") | {"group": then["group"]}).items() >= then.items()
    tables = exported(stored / "run"), stored / "export.csv"
    groups = [[row["group"] * (row["votes"] != "0") for row in rows_of(table)] for table in tables]
    assert len(set(zip(*groups, strict=True))) == len(set(groups[0])) == len(set(groups[1]))
    assert xarray.open_zarr(stored / "run" / "candidates.zarr").sizes["candidate"] == len(groups[0])
    assert len(ReviewSession(open_run(stored / "run")).queue(Filters(min_votes=0))["labels"]) > 3
    assert len(list(open_run(stored / "run").rejected())) == 1
    assert all(panels is not None for block in open_run(stored / "run").blocks for panels in block.panels())


def test_a_model_gives_the_outputs_that_it_gave(stored):
    for block in open_run(stored / "run").blocks:
        np.testing.assert_allclose(load_model(stored / "model").outputs(block.scores()), block.outputs(), atol=1e-5)


def test_a_model_votes_on_todays_scores_by_its_own_columns(stored, survey):
    model, files = load_model(stored / "model"), candidates_in(survey)[:20]
    scores = scores_of(files)
    expected = model.outputs(scores[:, : len(model.columns)])
    np.testing.assert_array_equal(model.outputs(scores), expected)
    psrvote("score", *files, "--out", stored / "scores.csv")
    for name, inputs in ("files", files), ("table", [stored / "scores.csv"]):
        psrvote("run", *inputs, "--out", stored / name, "--model", stored / "model", "--images", "none")
        np.testing.assert_allclose(np.vstack([each.outputs() for each in open_run(stored / name).blocks]), expected)


def test_a_table_of_its_scores_still_serves_its_model_and_tells_the_shipped_one_why_not(stored):
    run, table = open_run(stored / "run"), stored / "scores.csv"
    scores = np.vstack([block.scores() for block in run.blocks])
    np.savetxt(table, scores, delimiter=",", header=",".join(run.columns), comments="")
    psrvote("run", table, "--out", stored / "again", "--model", stored / "model")
    assert open_run(stored / "again").counts == run.counts
    if len(run.columns) < len(load_model().columns):
        assert "score the files again" in psrvote("run", table, "--out", stored / "other", status=2).stderr


def test_its_labels_adapt_its_model_which_then_votes_on_its_scores(stored):
    psrvote("train", stored / "run", "--from", stored / "model", "--out", stored / "adapted")
    log = psrvote("run", "--out", stored / "run", "--model", stored / "adapted").stderr
    assert f"Scored 0 candidates; {len(rows_of(stored / 'export.csv'))} were" in log


@only("0.1.0")
def test_candidates_whose_files_are_gone_keep_their_votes_under_a_model_that_needs_newer_scores(stored):
    before = open_run(stored / "run")
    shares = before.to_pandas().votes / before.nets
    psrvote("run", stored / "run", "--out", stored / "merged")
    np.testing.assert_allclose(open_run(stored / "merged").to_pandas().votes / 10, shares, atol=0.1)
    for model, tolerance in ("shipped", 0.1), (before.model[:6], 0):
        psrvote("run", "--out", stored / "run", "--model", model)
        run = open_run(stored / "run")
        np.testing.assert_allclose(run.to_pandas().votes / run.nets, shares, atol=tolerance)


@only("0.1.0")
def test_labels_whose_files_are_gone_and_whose_scores_are_too_few_say_which_model_they_serve(stored):
    command = "train", stored / "run" / "labels.csv", "--out", stored / "adapted"
    psrvote(*command, "--from", re.search(r"give (\S+) as --from", psrvote(*command, status=2).stderr)[1])
    assert load_model(stored / "adapted").size == 3


@only("0.1.0")
def test_a_run_that_kept_no_panels_opens(stored):
    for path in *stored.rglob("*.images.zarr.zip"), *stored.rglob("*.panels.zarr.zip"):
        path.unlink()
    assert len(open_run(stored / "run").to_pandas()) == len(rows_of(stored / "export.csv"))


def test_its_usual_command_goes_on_with_its_files_gone_and_keeps_what_was_typed(stored):
    run, before = stored / "run", exported(stored / "run")
    (run / "shortlist.csv").write_text(typed := (run / "shortlist.csv").read_text().rstrip() + ",look at this\n")
    has_todays_scores = open_run(run).columns == load_model().columns
    psrvote("run", "--out", run, *["--model", stored / "model"] * has_todays_scores)
    assert [row["probability"] for row in rows_of(exported(run))] == [row["probability"] for row in rows_of(before)]
    assert [path.read_text() for path in run.glob("*-annotated-*")] == [typed]
    assert not list(run.rglob("*.zarr.zip")) and len(list(run.glob("*.zarr"))) == 1


@only("0.2.0")
def test_its_teams_labels_its_lists_columns_its_catalogue_and_its_injections_outlast_a_new_model(stored):
    psrvote("run", "--out", run := stored / "run")
    table = open_run(run).to_pandas()
    assert table.verdict.value_counts().to_dict() == {"pulsar": 6, "noise": 5, "disputed": 1}
    assert table.loc[1, ["beam", "pics", "note", "known_pulsar"]].tolist() == ["cfbf00001", 0.1, "n1", "J0000+0001"]
    assert opinions(run)[table.id[1]] == [Opinion("pulsar", "ann", "2", "faint, look again", "2027-01-02T12:00:00Z")]
    assert len(rows_of(run / "injections.csv")) == 12
    assert 0 < float(rows_of(run / "completeness.csv")[0]["injected_percent"]) < 100


@only("0.3.0")
def test_its_groups_keep_their_names_and_ages_its_history_goes_on_and_its_tuned_model_its_birdies(stored):
    run, kept = stored / "run", ("group", "first_seen", "last_grown", "verdict")
    groups, history = rows_of(run / "groups.csv"), rows_of(run / "history.csv")
    psrvote("run", "--out", run, "--model", "shipped", "--min-votes", 10)
    now, then = ({tuple(row[name] for name in kept) for row in rows} for rows in (rows_of(run / "groups.csv"), groups))
    assert now == then
    assert history and rows_of(run / "history.csv")[: len(history)] == history
    assert len(rows_of(run / "injections.csv")) == 12
    model = load_model(stored / "model")
    assert len(model.birdies) == 1 and model.earlier
