import os
import shutil
import tarfile

from formats.builders import CANDS, small_psrfits
from psrvote.models import load_model
from psrvote.tables import write_rows
from psrvote.tables.cells import RESULT_COLUMNS
from running import candidates_in, copy_of, exported, outcome, psrvote, rows_of, shifted_model


def stamps(run, kind):
    return {path: path.stat().st_mtime_ns for path in run.rglob(f"*.{kind}.zarr.zip")}


def test_the_same_command_again_does_nothing_and_keeps_labels(survey, run, expected):
    (run / "labels.csv").write_text("mine")
    before = stamps(run, "*")
    assert "Scored 0 candidates" in psrvote("run", survey, "--out", run).stderr
    assert stamps(run, "*") == before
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
    psrvote("run", "--out", run)
    assert [row["probability"] for row in rows_of(exported(run))] == first


def test_panels_that_were_not_kept_are_fetched_for_a_new_models_votes(survey, run, tmp_path):
    model = shifted_model(tmp_path / "model", 6)
    for path in stamps(run, "panels"):
        path.unlink()
    assert "whose panels were not kept" in psrvote("run", survey, "--out", run, "--model", model).stderr
    psrvote("run", survey, "--out", tmp_path / "fresh", "--model", model)
    assert outcome(run) == outcome(tmp_path / "fresh")


def test_a_changed_survey_gives_what_a_fresh_run_gives_and_only_changes_are_scored(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in"), tmp_path / "run"
    aside = [path.rename(tmp_path / path.name) for path in files[::7]]
    psrvote("run", tmp_path / "in", "--out", run, "--block-size", 20)
    before = stamps(run, "scores")
    for path in aside:
        path.rename(tmp_path / "in" / path.name)
    files[1].unlink()
    files[2].write_bytes(b"")
    shutil.copy(next(path for path in candidates_in(survey)[60:] if path.suffixes == files[3].suffixes), files[3])
    said = psrvote("run", tmp_path / "in", "--out", run, "--block-size", 5).stderr
    assert f"Scored {len(aside) + 1} candidates" in said and "leaves out 1 file" in said
    assert stamps(run, "scores").items() >= before.items()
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
    assert "Scored 0 candidates" in psrvote("run", survey, "--out", run).stderr
    assert outcome(run) == expected


def test_lost_and_corrupt_objects_are_noticed_and_only_they_are_made_again(survey, run, expected):
    def one(number, ending):
        (path,) = run.rglob(f"0001-0000{number}-*{ending}")
        return path

    def flip(path):
        content = bytearray(path.read_bytes())
        content[len(content) // 3] ^= 1
        path.write_bytes(content)

    one(0, "scores.zarr.zip").unlink()
    assert "1 of its blocks are gone" in psrvote("status", run, status=1).stdout
    assert "missing or damaged" in psrvote("export", run, "--out", run.parent / "a.csv", status=1).stderr
    assert not (run.parent / "a.csv").exists()
    flip(one(1, "scores.zarr.zip"))
    flip(one(2, "votes.zarr.zip"))
    one(2, "images.zarr.zip").write_bytes(b"")
    one(3, "votes.json").write_text("{")
    shutil.copy(one(4, "votes.zarr.zip"), one(5, "votes.zarr.zip"))
    flip(one(4, ".parquet"))
    assert "Scored 150 candidates" in psrvote("run", survey, "--out", run).stderr
    assert outcome(run) == expected


def test_one_lost_block_of_a_compressed_archive_is_made_again_alone(survey, tmp_path):
    copy_of(survey, tmp_path / "in", 40)
    with tarfile.open(tmp_path / "a.tgz", "w:gz", compresslevel=1) as tar:
        tar.add(tmp_path / "in", "in")
    command = ("run", tmp_path / "a.tgz", "--out", tmp_path / "run", "--block-size", 10)
    psrvote(*command)
    before = outcome(tmp_path / "run")
    next((tmp_path / "run").rglob("*-00001.scores.zarr.zip")).unlink()
    assert "Scored 10 candidates" in psrvote(*command).stderr
    assert outcome(tmp_path / "run") == before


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
    assert "no column of labels" in psrvote("evaluate", shortlist, status=2).stderr
    header, *lines = shortlist.read_text().splitlines()
    notes = ["my view", "rfi", *["pulsar"] * (len(lines) - 1)]
    annotated = "".join(
        line.replace(",", f",{note},", 1) + "\n" for line, note in zip([header, *lines], notes, strict=True)
    )
    shortlist.write_text(annotated)
    said = psrvote("evaluate", shortlist)
    assert "column 'my view'" in said.stderr and "and 1 non-pulsars" in said.stdout
    psrvote("run", survey, "--out", run)
    assert "labels or notes" in psrvote("export", run, "--out", run / "shortlist-annotated-1.csv", status=2).stderr
    assert (run / "shortlist-annotated-1.csv").read_text() == annotated != shortlist.read_text()
