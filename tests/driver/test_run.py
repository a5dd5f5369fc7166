import gzip
import os
import pty
import shutil
import subprocess
import sys
import tarfile
from itertools import compress
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from psrvote import read, refine
from psrvote.images.opinion import disagreement
from psrvote.nets.loading import load_model
from psrvote.run import open_run
from psrvote.scores import PHYSICAL
from psrvote_jobs.clusters.base import Cluster
from running import (
    BIN,
    candidates_in,
    copy_of,
    exported,
    finish,
    outcome,
    psrvote,
    rows_of,
    scores_of,
    shifted_model,
    start,
    with_fault,
)


def test_a_run_gives_the_votes_that_the_library_gives_file_by_file(survey, finished):
    paths = candidates_in(survey)
    votes = load_model().vote(scores_of(paths))
    rows = rows_of(exported(finished))
    assert [row["path"] for row in rows] == list(map(str, paths))
    assert [int(row["votes"]) for row in rows] == votes.votes.tolist()
    assert np.array_equal(np.float32([row["probability"] for row in rows]), votes.probability)
    assert [float(row["file_period_s"]) for row in rows] == [read(path).period_s for path in paths]
    assert [float(row["period_s"]) for row in rows] == [refine(read(path)).period_s for path in paths]
    table = [(int(row["min_votes"]), int(row["candidates"])) for row in rows_of(finished / "votes.csv")]
    assert table == [(n, (votes.votes >= n).sum()) for n in range(10, -1, -1)]
    assert 0 < table[0][1] < 300


def test_the_shortlist_holds_the_unanimous_and_export_can_take_fewer_votes(finished):
    everyone = rows_of(exported(finished))
    shortlist = sorted(rows_of(finished / "shortlist.csv"), key=lambda row: row["path"])
    assert shortlist == [row for row in everyone if row["votes"] == "10"]
    assert rows_of(exported(finished, "--min-votes", 1)) == [row for row in everyone if row["votes"] != "0"]


def test_those_with_a_vote_and_no_others_get_a_second_opinion(finished):
    assert all((row["votes"] != "0") == (row["image_probability"] != "") for row in rows_of(exported(finished)))


def test_images_all_and_none_do_as_they_say_and_change_no_vote(survey, run, expected):
    before = rows_of(expected[0])
    psrvote("run", survey, "--out", run, "--images", "all")
    for old, new in zip(before, rows_of(exported(run)), strict=True):
        assert new["image_probability"] and old["image_probability"] in ("", new["image_probability"])
    psrvote("run", survey, "--out", run, "--images", "none")
    after = rows_of(exported(run))
    assert "image_probability" not in after[0]
    assert [row["votes"] for row in after] == [row["votes"] for row in before]


def test_a_candidate_that_only_the_images_like_is_listed_as_a_disagreement(survey, run, tmp_path):
    model = shifted_model(tmp_path / "model", -12)
    psrvote("run", survey, "--out", run, "--images", "all", "--model", model, "--min-votes", 3)
    everyone = rows_of(exported(run))
    gaps = disagreement(*(np.float32([row[name] for row in everyone]) for name in ("probability", "image_probability")))
    disputed, listed = (
        sorted(rows_of(run / name), key=itemgetter("path")) for name in ("disagreements.csv", "shortlist.csv")
    )
    assert disputed == list(compress(everyone, gaps)) and "0" in {row["votes"] for row in disputed}
    assert listed == [row for row in everyone if int(row["votes"]) >= 3]


@pytest.mark.parametrize("options", [("--workers", 1), ("--workers", 3, "--block-size", 23)])
def test_results_do_not_depend_on_block_size_or_workers(survey, expected, tmp_path, options):
    psrvote("run", survey, "--out", tmp_path / "run", *options)
    assert outcome(tmp_path / "run") == expected


def test_fewer_blocks_than_workers_are_cut_smaller(survey, tmp_path, monkeypatch):
    monkeypatch.setattr(Cluster, "smallest_block", 16)
    printed = psrvote("run", survey, "--out", tmp_path / "run", "--workers", 4, "--dry-run").stdout
    assert "300 candidates in 4 blocks" in printed
    assert not (tmp_path / "run").exists()


def test_parquet_holds_what_csv_holds(finished, tmp_path):
    psrvote("export", finished, "--out", tmp_path / "all.parquet")
    table, rows = pq.read_table(tmp_path / "all.parquet"), rows_of(exported(finished))
    assert table.column_names == list(rows[0])
    assert table["path"].to_pylist() == [row["path"] for row in rows]
    assert table["dm"].to_pylist() == [float(row["dm"]) if row["dm"] else None for row in rows]


def test_bad_files_are_rejected_by_cause_and_are_not_in_the_table(survey, tmp_path):
    good = copy_of(survey, tmp_path / "in", 20)
    fold = next(path for path in good if path.suffix == ".pfd").read_bytes()
    bad = {
        "empty.pfd": b"",
        "truncated.pfd": fold[: len(fold) // 2],
        "corrupt.phcx": b"<html></html>",
        "oversized.phcx.gz": gzip.compress(bytes(40 << 20)),
    }
    for name, content in bad.items():
        (tmp_path / "in" / name).write_bytes(content)
    os.mkfifo(tmp_path / "in" / "unsupported.pfd")
    psrvote("run", tmp_path / "in", "--out", tmp_path / "run")
    rejected = rows_of(tmp_path / "run" / "rejected.csv")
    assert len(rejected) == 5
    assert all(f"/{row['reason'].partition(':')[0]}." in row["path"] for row in rejected)
    assert rows_of(tmp_path / "run" / "votes.csv")[-1]["candidates"] == "20"
    assert "1 corrupt, 1 empty, 1 oversized, 1 truncated" in psrvote("status", tmp_path / "run").stdout


def test_a_run_in_which_nothing_can_be_read_fails(tmp_path):
    (tmp_path / "in").mkdir()
    assert "nothing to read" in psrvote("run", tmp_path / "in", "--out", tmp_path / "run", status=1).stderr
    (tmp_path / "in" / "a.pfd").touch()
    assert "no candidate could be read" in psrvote("run", tmp_path / "in", "--out", tmp_path / "run", status=1).stderr
    assert len(rows_of(tmp_path / "run" / "rejected.csv")) == 1


def test_odd_names_survive_and_the_run_may_lie_among_its_inputs(survey, tmp_path):
    originals = (path for path in candidates_in(survey) if path.suffix == ".pfd")
    folder = tmp_path / "in, 100% 'odd'"
    folder.mkdir()
    names = ['a,"b".pfd', "line\nbreak.PFD", "=1+1.pfd", os.fsdecode(b"caf\xe9.pfd"), "脉冲星.pfd", r"b\xe9.pfd"]
    for name in names:
        (folder / name).write_bytes(next(originals).read_bytes())
    for _ in range(2):
        psrvote("run", folder, folder / names[0], "--out", folder / "run")
        assert [row["path"] for row in rows_of(exported(folder / "run"))] == sorted(
            f"{folder}/{name}" for name in names
        )
        (folder / "run" / "stray.pfd").touch()
    psrvote("export", folder / "run", "--out", tmp_path / "all.parquet")
    assert f"{folder}/caf\\xe9.pfd" in pq.read_table(tmp_path / "all.parquet")["path"].to_pylist()


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_an_archive_gives_what_its_files_give(survey, expected, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(Cluster, "smallest_block", 16)
    archive = tmp_path / f"survey.{suffix}"
    with tarfile.open(
        archive, "w:gz" if "gz" in suffix else "w", **({"compresslevel": 1} if "gz" in suffix else {})
    ) as tar:
        tar.add(survey, ".")
    psrvote("run", archive, "--out", tmp_path / "run", "--block-size", 100, "--workers", 2)
    assert exported(tmp_path / "run") == expected[0].replace(bytes(survey), bytes(archive))
    assert open_run(tmp_path / "run").passed_over == {".csv": 1}
    planned = psrvote("run", archive, "--out", tmp_path / "new", "--workers", 4, "--dry-run").stdout
    assert ("300 candidates in 4 blocks" in planned) == (suffix == "tar")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_of_scores_gives_the_votes_of_its_files(survey, expected, tmp_path, suffix):
    psrvote("score", survey, "--out", tmp_path / f"scores.{suffix}")
    psrvote("run", tmp_path / f"scores.{suffix}", "--out", tmp_path / "run", "--block-size", 70, "--workers", 2)
    columns = ("path", "votes", "probability", "snr")
    got, wanted = (
        [[row[name] for name in columns] for row in rows_of(each)] for each in (exported(tmp_path / "run"), expected[0])
    )
    assert got == wanted
    for column in ("period_s", "dm"):
        got, wanted = (
            [float(row[column]) for row in rows_of(each)] for each in (exported(tmp_path / "run"), expected[0])
        )
        assert got == pytest.approx(wanted, rel=1e-14)


def test_a_faulty_row_of_a_table_is_rejected_by_its_line(tmp_path):
    row = ["1"] * len(PHYSICAL.columns)
    for name in "ab":
        row[-1] = str(ord(name))
        lines = [PHYSICAL.columns, row, ["nan", *row[1:]], row]
        (tmp_path / f"{name}.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    psrvote("run", tmp_path / "a.csv", tmp_path / "b.csv", "--out", tmp_path / "run")
    assert [row["path"][-7:] for row in rows_of(exported(tmp_path / "run"))] == [
        "a.csv#2",
        "a.csv#4",
        "b.csv#2",
        "b.csv#4",
    ]
    assert [row["path"][-7:] for row in rows_of(tmp_path / "run" / "rejected.csv")] == ["a.csv#3", "b.csv#3"]


def test_a_committee_on_panels_votes_through_the_same_run(survey, run, tmp_path):
    from psrvote.images.panels import panel_images
    from psrvote.nets.loading import SHIPPED_IMAGES, shipped_images

    (run / "candidates.zarr/panels/panels/c.0.0.0.0").unlink()
    psrvote("run", survey, "--out", run, "--model", SHIPPED_IMAGES, "--images", "none")
    votes = shipped_images().vote(np.array([panel_images(read(path)) for path in candidates_in(survey)]))
    assert np.array_equal(np.float32([row["probability"] for row in rows_of(exported(run))]), votes.probability)
    assert [row["min_votes"] for row in rows_of(run / "votes.csv")] == ["1", "0"]


def test_each_file_is_opened_once_and_nothing_imports_torch(survey, tmp_path):
    code = f"""
import os, sys
log = os.open("{tmp_path}/log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def note(event, arguments):
    if event in ("open", "import") and str(arguments[0]).startswith(("{survey}", "torch")):
        os.write(log, f"{{arguments[0]}}\\n".encode())
sys.addaudithook(note)
"""
    (tmp_path / "signal.py").write_text("raise SystemExit('a module of the user was imported')")
    finish(start("run", survey, "--out", "run", env=with_fault(tmp_path, code), cwd=tmp_path))
    assert sorted((tmp_path / "log").read_text().splitlines()) == list(map(str, candidates_in(survey)))


def test_a_terminal_gets_a_bar(survey, tmp_path):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, True)
    subprocess.run(["stty", "cols", "120", "rows", "24"], stdin=theirs, check=True)
    with subprocess.Popen(
        [BIN / "psrvote", "run", survey, "--out", tmp_path / "run"], stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0
    assert b"\rscore and vote:" in shown and b"%|" in shown and b"At least N" in shown


def test_status_imports_nothing_heavy(finished):
    code = (
        "import sys; from psrvote_jobs.cli import main; main(['status', sys.argv[1]], standalone_mode=False);"
        "assert not {'numpy', 'zarr', 'dask', 'pyarrow'} & set(sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code, finished], check=True, capture_output=True, text=True).stdout
    assert "State: complete" in printed and "6 of 6 blocks done" in printed and "partial" not in printed
    assert load_model().fingerprint in printed and "zarr " in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere", "--out", "new"], "nowhere: no such file"),
        (["run", "--out", "new"], "at least one INPUT"),
        (["run", "SURVEY", "--out", "mine"], "not a psrvote run"),
        (["run", "SURVEY", "--out", "mine/notes.txt"], "not a folder"),
        (["run", "mine/notes.txt", "--out", "new"], "not a candidate"),
        (["run", "SURVEY", "--out", "new", "--model", "mine"], "not a model"),
        (["run", "SURVEY", "--out", "new", "--config", "mine/typo.yaml"], "did you mean 'partition'"),
        (["run", "SURVEY", "--out", "new", "--block-size", "0"], "--block-size"),
        (["run", "SURVEY", "--out", "new", "--min-votes", "11"], "10 nets"),
        (["status", "mine"], "not a psrvote run"),
        (["export", "RUN", "--out", "nowhere/a.csv"], "no such folder"),
        (["export", "RUN", "--out", "a.csv", "--model", "ffff"], "no table by the model"),
        (["export", "RUN", "--out", "a.pfd"], "the name of a candidate file"),
        (["score", "SURVEY", "--out", "a.csv", "--scores", "best"], "is not one of"),
    ],
)
def test_wrong_usage_gets_one_line_and_writes_nothing(survey, finished, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("Ask about the beam.\n")
    (tmp_path / "mine" / "typo.yaml").write_text("partiton: main\n")
    result = psrvote(*({"SURVEY": survey, "RUN": finished}.get(each, each) for each in arguments), status=2)
    assert message in result.stderr and len(result.stderr.splitlines()) == 1
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine", "notes.txt", "typo.yaml"]


def test_a_run_of_another_format_version_is_refused(run):
    (run / "run.json").write_text('{"format": "psrvote-run", "format_version": 99}')
    assert "run format 99" in psrvote("status", run, status=2).stderr


def test_templates_are_handed_out_and_never_overwrite(tmp_path):
    psrvote("templates", tmp_path)
    assert "psrvote run" in (tmp_path / "slurm" / "run.sbatch").read_text()
    (tmp_path / "configs" / "slurm.yaml").write_text("account: mine\n")
    assert "slurm.yaml, which differs" in psrvote("templates", tmp_path).stdout
    assert (tmp_path / "configs" / "slurm.yaml").read_text() == "account: mine\n"


def test_real_files_of_three_telescopes_are_all_counted(data, tmp_path):
    psrvote(
        "run",
        data / "candidates",
        data / "ghrss-interference.tar.gz",
        data / "formats/damaged",
        "--out",
        tmp_path / "run",
    )
    assert rows_of(tmp_path / "run" / "votes.csv")[-1]["candidates"] == str(108 + 485)
    assert open_run(tmp_path / "run").rejections == {"truncated": 1}


def test_a_run_keeps_its_catalogue_for_later_commands(data, tmp_path):
    catalogue, run = Path(shutil.copy(data / "catalogues" / "psrcat.db", tmp_path)), tmp_path / "run"
    psrvote("run", data / "candidates" / "ghrss", "--out", run, "--catalogue", catalogue, "--images", "none")
    first = exported(run)
    catalogue.unlink()
    psrvote("run", "--out", run, "--images", "none")
    assert exported(run) == first
    assert all(row["known_pulsar"] for row in rows_of(first))
