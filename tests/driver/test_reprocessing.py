import os
import shutil
import sys

import pytest

from formats.builders import CANDS, small_psrfits
from psrvote.inputs.tables import write_rows
from psrvote.inputs.tables.cells import RESULT_COLUMNS
from psrvote.nets.loading import load_model
from running import candidates_in, copy_of, exported, outcome, psrvote, rows_of, shifted_model


def stamps(run, name):
    return {path: path.stat().st_mtime_ns for path in run.glob(f"candidates.zarr/{name}/c.*")}


def test_the_same_command_again_does_nothing_and_keeps_labels(survey, run, expected):
    (run / "labels.csv").write_text("mine")
    before = stamps(run, "scores")
    assert "Scored 0 candidates" in psrvote("run", survey, "--out", run).stderr
    assert stamps(run, "scores") == before
    assert outcome(run) == expected
    assert (run / "labels.csv").read_text() == "mine"


def test_a_new_model_needs_no_file_and_the_earlier_votes_stay(survey, tmp_path):
    files, run, model = (copy_of(survey, tmp_path / "in"), tmp_path / "run", shifted_model(tmp_path / "model", 6))
    psrvote("run", tmp_path / "in", "--out", tmp_path / "fresh", "--model", model)
    psrvote("run", tmp_path / "in", "--out", run)
    first = [row["probability"] for row in rows_of(exported(run))]
    for path in files:  # Opening one would now show.
        status = path.stat()
        path.write_bytes(bytes(status.st_size))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    psrvote("run", tmp_path / "in", "--out", run, "--model", model)
    assert outcome(run) == outcome(tmp_path / "fresh")
    assert [row["probability"] for row in rows_of(exported(run))] != first
    assert [row["probability"] for row in rows_of(exported(run, "--model", load_model().fingerprint[:6]))] == first
    assert exported(run, "--model", "shipped") == exported(run, "--model", load_model().fingerprint)
    assert f"Earlier model {load_model().fingerprint}" in psrvote("status", run).stdout
    shutil.rmtree(tmp_path / "in")
    psrvote("run", "--out", run, "--model", "shipped")
    assert [row["probability"] for row in rows_of(exported(run))] == first


def test_panels_that_were_not_kept_are_fetched_for_a_new_models_votes(survey, run, tmp_path):
    model = shifted_model(tmp_path / "model", 6)
    for path in stamps(run, "panels/panels"):
        path.unlink()
    assert "whose panels were not kept" in psrvote("run", survey, "--out", run, "--model", model).stderr
    psrvote("run", survey, "--out", tmp_path / "fresh", "--model", model)
    assert outcome(run) == outcome(tmp_path / "fresh")


def test_a_changed_survey_gives_what_a_fresh_run_gives_and_only_changes_are_scored(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in"), tmp_path / "run"
    aside = [path.rename(tmp_path / path.name) for path in files[::7]]
    psrvote("run", tmp_path / "in", "--out", run, "--block-size", 20)
    for path in aside:
        path.rename(tmp_path / "in" / path.name)
    files[1].unlink()
    files[2].write_bytes(b"")
    shutil.copy(next(path for path in candidates_in(survey)[60:] if path.suffixes == files[3].suffixes), files[3])
    said = psrvote("run", tmp_path / "in", "--out", run, "--block-size", 5, "--forget-missing").stderr
    assert f"Scored {len(aside) + 1} candidates" in said and "Forgetting 1 missing file" in said
    psrvote("run", tmp_path / "in", "--out", tmp_path / "fresh")
    assert outcome(run) == outcome(tmp_path / "fresh")


def test_the_table_covers_the_latest_inputs_and_earlier_ones_come_back_unscored(survey, run, expected):
    few = candidates_in(survey)[45:55]
    assert "leaves out 290 files" in psrvote("run", *few, "--out", run).stderr
    assert [row["path"] for row in rows_of(exported(run))] == list(map(str, few))
    assert "Scored 0 candidates" in psrvote("run", survey, "--out", run).stderr
    assert outcome(run) == expected


def test_a_model_on_other_scores_gets_its_own(survey, run, expected, tmp_path):
    psrvote("train", survey / "labels.csv", "--out", tmp_path / "model", "--scores", "thornton22")
    assert "Scored 300 candidates" in psrvote("run", survey, "--out", run, "--model", tmp_path / "model").stderr
    assert [row["snr"] for row in rows_of(exported(run))] == [row["snr"] for row in rows_of(expected[0])]
    assert "Scored 0 candidates" in psrvote("run", survey, "--out", run, "--model", "shipped").stderr
    assert outcome(run) == expected


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "scored"),
    [
        ("scores/c.0.0", 300),
        ("entries/id/c.0", 300),
        (f"votes_{load_model().fingerprint}/c.0", 0),
        ("image_probability/c.0", 0),
        ("sifted/id/c.0", 0),
    ],
)
def test_a_lost_or_corrupt_chunk_is_noticed_and_made_again(survey, run, expected, name, scored):
    (run / "candidates.zarr" / name).unlink()
    assert "1 of the files of candidates.zarr are missing" in psrvote("status", run, status=1).stdout
    assert f"Scored {scored} candidates" in psrvote("run", survey, "--out", run).stderr
    flip(run / "candidates.zarr" / name)
    if "entries" not in name:
        assert (
            "missing or damaged" in psrvote("export", run, "--out", run.parent / "a.csv", "--scores", status=1).stderr
        )
        assert not (run.parent / "a.csv").exists()
    assert f"Scored {scored} candidates" in psrvote("run", survey, "--out", run).stderr
    assert outcome(run) == expected


def test_rot_that_leaves_no_trace_in_a_files_time_is_mended_when_it_is_met(survey, run, expected):
    path = run / "candidates.zarr" / "scores" / "c.0.0"
    flip(path)
    os.utime(path, (0, 0))
    said = psrvote("run", survey, "--out", run, "--model", shifted_model(run.parent / "model", 1)).stderr
    assert "is damaged, so its files are read again" in said and "Scored 300" in said


@pytest.mark.parametrize(
    "name", ["run.json", "candidates.zarr/zarr.json", "candidates.zarr/record/zarr.json", "store/status.json"]
)
def test_an_emptied_record_stops_nothing_and_costs_no_candidate(run, expected, name):
    (run / name).write_bytes(b"")
    psrvote("status", run, status=int("zarr" in name))
    assert "Scored 0 candidates" in psrvote("run", "--out", run).stderr
    assert outcome(run) == expected and "State: complete" in psrvote("status", run).stdout


def test_a_damaged_block_is_scored_again(survey, expected, tmp_path, monkeypatch):
    command = ("run", survey, "--out", run := tmp_path / "run", "--block-size", 50)
    with monkeypatch.context() as patch:
        patch.setattr("psrvote_jobs.driver.stages.Reduction", lambda *_, **__: sys.exit(1))
        psrvote(*command, status=1)
    flip(next((run / "store" / "blocks").iterdir()))
    assert "Scored 50 candidates" in psrvote(*command).stderr
    assert outcome(run) == expected


def test_an_archive_is_scored_again_when_its_pulsarx_table_arrives_or_changes(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "beam_00002.ar").write_bytes(small_psrfits())
    for table, dm in (None, "30"), (CANDS, "30.25"), (CANDS.replace("30.25", "31.5"), "31.5"):
        if table:
            (tmp_path / "in" / "beam.cands").write_text(table)
        psrvote("run", tmp_path / "in", "--out", tmp_path / "run", "--images", "none")
        assert rows_of(exported(tmp_path / "run"))[0]["file_dm"] == dm


def test_labels_given_in_a_run_train_the_same_model_without_the_files(survey, tmp_path):
    copy_of(survey, tmp_path / "in")
    psrvote("run", tmp_path / "in", "--out", tmp_path / "run", "--block-size", 20, "--images", "none")
    rows = rows_of(exported(tmp_path / "run"))
    voted, other = [row["path"] for row in rows if row["votes"] != "0"], min(rows, key=lambda row: int(row["votes"]))
    labels = [*zip(voted, ["", *"10" * len(voted)], strict=False), (other["path"], "0")]
    for folder in tmp_path, tmp_path / "run":
        write_rows(folder / "labels.csv", ("path", "label"), labels)
    psrvote("train", tmp_path / "labels.csv", "--out", tmp_path / "from-files")
    shutil.rmtree(tmp_path / "in")
    psrvote("train", tmp_path / "run", "--out", tmp_path / "from-run")
    assert load_model(tmp_path / "from-run").fingerprint == load_model(tmp_path / "from-files").fingerprint


def test_a_requeued_script_that_runs_again_on_more_files_counts_them(survey, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    first, *_ = copy_of(survey, tmp_path / "in", 3)
    aside = first.rename(tmp_path / first.name)
    psrvote("run", tmp_path / "in", "--out", tmp_path / "run", "--images", "none")
    aside.rename(first)
    psrvote("run", tmp_path / "in", "--out", tmp_path / "run", "--images", "none")
    assert len(rows_of(exported(tmp_path / "run"))) == 3


def test_notes_added_to_a_shortlist_are_its_labels_and_are_never_overwritten(survey, run):
    shortlist = run / "shortlist.csv"
    assert set(rows_of(shortlist)[0]) <= set(RESULT_COLUMNS)
    assert "no candidate has a label" in psrvote("evaluate", shortlist, status=2).stderr
    header, *lines = shortlist.read_text().splitlines()
    notes = ["my view", "rfi", *["pulsar"] * (len(lines) - 1)]
    annotated = "".join(
        line.replace(",", f",{note},", 1) + "\n" for line, note in zip([header, *lines], notes, strict=True)
    )
    shortlist.write_text(annotated)
    said = psrvote("evaluate", shortlist)
    assert "column 'my view'" in said.stderr and "and 1 non-pulsar\n" in said.stdout
    psrvote("run", survey, "--out", run)
    assert "labels or notes" in psrvote("export", run, "--out", run / "shortlist-annotated-1.csv", status=2).stderr
    assert (run / "shortlist-annotated-1.csv").read_text() == annotated != shortlist.read_text()


def test_every_result_file_that_was_changed_is_kept(survey, run):
    edited = {}
    for name in "shortlist.csv", "votes.csv", "rejected.csv":
        edited[name] = (run / name).read_text().removesuffix("\n") + ",ask Ann\n"
        (run / name).write_text(edited[name])
    for _ in range(2):
        psrvote("run", "--out", run, "--images", "none")
    assert {path.name.replace("-annotated-1", ""): path.read_text() for path in run.glob("*-annotated-*")} == edited
    assert "labels or notes" in psrvote("export", run, "--out", run / "shortlist-annotated-1.csv", status=2).stderr


def test_export_overwrites_no_input_of_the_run(survey, tmp_path):
    psrvote("score", *candidates_in(survey)[:5], "--out", tmp_path / "scores.csv")
    psrvote("run", tmp_path / "scores.csv", "--out", tmp_path / "run")
    psrvote("run", candidates_in(survey)[0], "--out", tmp_path / "run", "--images", "none")
    (tmp_path / "link.csv").symlink_to("scores.csv")
    assert "an input" in psrvote("export", tmp_path / "run", "--out", tmp_path / "link.csv", status=2).stderr
    assert (
        "run's own"
        in psrvote("export", tmp_path / "run", "--out", tmp_path / "run/candidates.zarr/zarr.json", status=2).stderr
    )
