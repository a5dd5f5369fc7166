"""Runs with a history, as earlier releases left them, and the simulated files that they were made of.

0.1.0 has six loose files and a tar of six in blocks of four, and two labels by path. 0.2.0 has a table with a position
and a note, a copy, a file on tape, a forgotten one, and two that its last command left out. Both lay in /srv.
"""

import os
import shutil
import signal
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray

from psrvote import open_run, read
from psrvote.columns import with_columns
from psrvote.inputs.scored import Scored
from psrvote.store import chunk_files
from psrvote.store.block import Block
from psrvote.store.migration.rebuilding import _unambiguous
from psrvote.store.record import ScoreColumns
from running import candidates_in, exported, finish, psrvote, rows_of, start, with_fault


@pytest.fixture
def old(request, tmp_path):
    with tarfile.open(Path(__file__).with_name("with-files") / f"{request.param}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def release(*versions):
    return pytest.mark.parametrize("old", versions, indirect=True)


def table_of(export):
    return [(row["path"], row["votes"], row["probability"], row["dm"], row.get("note")) for row in rows_of(export)]


@release("0.1.0", "0.2.0")
def test_a_dry_run_migrates_nothing_and_any_other_command_migrates_all(old):
    before = sorted((old / "run").rglob("*"))
    psrvote("run", old / "survey", "--out", old / "run", "--dry-run")
    assert sorted((old / "run").rglob("*")) == before
    assert table_of(exported(old / "run")) == table_of(old / "export.csv")
    assert '"format_version": 3' in (old / "run" / "run.json").read_text()
    assert not list((old / "run").rglob("*.block")) and not list((old / "run").rglob("*migrat*"))


@release("0.2.0")
def test_what_was_left_out_keeps_its_row_and_the_last_settings_are_remembered(old):
    before = exported(old / "run")
    dataset = xarray.open_zarr(old / "run" / "candidates.zarr").load()
    assert (dataset.sizes["candidate"], int(dataset.counted.sum()), int(dataset.gone.sum())) == (9, 7, 1)
    left_out = dataset.isel(candidate=~dataset.counted)
    assert left_out.id.values.tolist() == [read(path).id for path in candidates_in(old / "earlier")]
    assert "As before: --min-votes 3 --images none" in psrvote("run", "--out", old / "run").stderr
    assert exported(old / "run") == before and len(rows_of(old / "run" / "copies.csv")) == 1
    assert not rows_of(old / "run" / "changes.csv")


@release("0.1.0")
@pytest.mark.parametrize("how", ["renamed", "packed", "left out"])
def test_files_that_moved_before_they_were_scored_again_count_once_and_keep_their_labels(old, how):
    labelled = [row["path"].rpartition("/")[2] for row in rows_of(old / "run" / "labels.csv")]
    shutil.unpack_archive(old / "survey" / "beam.tar", old / "survey" / "unpacked")
    (old / "survey" / "beam.tar").unlink()
    ids = {path.name: read(path).id for path in candidates_in(old / "survey")}
    for number, path in enumerate(candidates_in(old / "survey")[::-1]):
        path.rename(path.with_stem(f"{number}-{path.stem}"))
    moved = shutil.make_archive(old / "all", "gztar", old / "survey") if how == "packed" else old / "survey"
    psrvote("run", *([] if how == "left out" else [old / "run"]), moved, "--out", old / "run")
    table = open_run(old / "run").to_pandas()
    assert sorted(table.id) == sorted(ids.values())
    assert set(table.id[table.verdict == "pulsar"]) == {ids[name] for name in labelled}


@release("0.2.0")
@pytest.mark.parametrize("step", ["migrated", "leaving/candidates.zarr", "left", "run/candidates.zarr", "run/run.json"])
def test_a_migration_that_is_killed_is_finished_by_the_next_command(old, step):
    code = f"""
import os, sys

def kill(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("/{step}"):
        os.kill(os.getpid(), 9)

sys.addaudithook(kill)
"""
    finish(start("status", old / "run", env=with_fault(old, code)), status=-signal.SIGKILL)
    assert table_of(exported(old / "run")) == table_of(old / "export.csv")


@release("0.2.0")
def test_a_damaged_store_gives_what_it_still_has_and_is_kept(old):
    (old / "run" / "candidates.zarr" / "scores" / "c.0.0").write_bytes(b"")
    psrvote("status", old / "run", status=1)
    assert (old / "run" / "store" / "before-migration" / "candidates.zarr" / "id" / "c.0").exists()
    psrvote("run", old / "survey", "--out", old / "run")
    assert sum(open_run(old / "run").counts) == 6


@release("0.2.0")
def test_damage_to_one_fact_costs_no_candidate_whose_file_is_gone(old):
    (old / "run" / "candidates.zarr" / "telescope" / "c.0").unlink()
    assert table_of(exported(old / "run")) == table_of(old / "export.csv")
    assert (old / "run" / "store" / "before-migration").is_dir()


@release("0.2.0")
def test_the_files_that_a_table_names_are_read_again_so_that_a_cleared_position_gives_way(old, monkeypatch):
    """The run is given today's paths, as if it had not moved."""
    read_chunk, folder = chunk_files.read_chunk, os.fsencode(old)

    def moved(path, kind, *others):
        cells = read_chunk(path, kind, *others)
        return pc.replace_substring(cells, "/srv", folder) if kind == "binary" else cells

    record = old / "run" / "candidates.zarr" / "record" / "zarr.json"
    record.write_text(record.read_text().replace("/srv", str(old)))
    with monkeypatch.context() as patch:
        patch.setattr(chunk_files, "read_chunk", moved)
        stored = open_run(old / "run").store.read("files", ["path", "size", "mtime_ns", "state"]).to_pylist()
    for file in stored:
        if Path(os.fsdecode(file["path"])).exists():  # A tar keeps only whole seconds.
            os.utime(file["path"], ns=(file["mtime_ns"], file["mtime_ns"]))
    wrong = next(row for row in rows_of(exported(old / "run")) if row["note"] == "wrong")
    (old / "table.csv").write_text("path,ra,dec\nsurvey,,\n")
    said = psrvote("run", old / "table.csv", "--out", old / "run").stderr
    assert "0 new, 0 changed" in said and "Scored 7 candidates" in said
    now = next(row for row in rows_of(exported(old / "run")) if row["id"] == wrong["id"])
    assert (float(wrong["ra_deg"]), float(now["ra_deg"])) == (10, read(now["path"]).ra_deg)
    assert "Scored 0 candidates" in psrvote("run", old / "table.csv", "--out", old / "run").stderr


def test_beams_with_one_header_are_told_apart_by_their_names(tmp_path):
    paths = [b"/a/beam1.ar", b"/a/beam2.ar", b"/a/x/same.ar", b"/a/y/same.ar"]
    facts = {"file_period_s": np.ones(4), "file_dm": np.ones(4)}
    entries = {"path": paths, "id": [f"v1{n:014}" for n in range(4)], "reason": [b""] * 4}
    entries |= dict.fromkeys(("kind", "file", "position"), (0,) * 4)
    rows = with_columns(Scored.of(entries, np.eye(4, dtype=np.float32), facts, None).table, stand_in=True)
    block = Block.write(tmp_path, pa.table({"entries": [4]}), rows, ScoreColumns(None, None, "abcd"))
    marks = _unambiguous([block], tmp_path)[0].entries(np.arange(4))
    assert not any(marks["fold_mark"].to_pylist())
    assert list(map(bool, marks["named_fold_mark"].to_pylist())) == [True, True, False, False]
