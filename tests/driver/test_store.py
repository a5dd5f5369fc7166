"""candidates.zarr, ids, and counting every candidate exactly once."""

import bz2
import gzip
import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray

from formats.builders import CANDS, small_psrfits
from psrvote import load_model, open_run, read
from psrvote.labelled import load_examples
from psrvote.scores import PHYSICAL
from running import candidates_in, copy_of, exported, outcome, psrvote, rows_of, scores_of, shifted_model

QUICK = ("--images", "none")


def column(name, table):
    return [row[name] for row in rows_of(table)]


def changes(run):
    return {(row["change"], row["reason"]) for row in rows_of(run / "changes.csv")}


def test_xarray_opens_the_store_with_no_psrvote_and_no_warning(survey, finished):
    code = f"""
import sys, xarray
store = xarray.open_zarr({str(finished / "candidates.zarr")!r})
print(int((store.votes == 10).sum()), store.scores.dims, store.period_s.units, "psrvote" in sys.modules)
assert all(each.attrs["long_name"] for each in store.variables.values())
"""
    printed = subprocess.check_output([sys.executable, "-W", "error", "-c", code], text=True)
    assert printed == f"{open_run(finished).counts[10]} ('candidate', 'score') s False\n"

    store, paths = xarray.open_zarr(finished / "candidates.zarr").load(), candidates_in(survey)
    assert store.path.values.tolist() == list(map(str, paths))
    assert store.id.values.tolist() == [read(path).id for path in paths] == column("id", exported(finished))
    assert store.score.values.tolist() == list(PHYSICAL.columns)
    np.testing.assert_array_equal(store.scores, scores_of(paths).astype(np.float32))
    panels = xarray.open_zarr(finished / "candidates.zarr", group="panels").panels
    np.testing.assert_array_equal(panels[7], open_run(finished).panels(7))


def test_xarray_selects_by_id(finished):
    store, listed = xarray.open_zarr(finished / "candidates.zarr"), open_run(finished).to_pandas()
    one = store.sel(id=listed.id[7])
    assert (one.path.values.item(), int(one.votes)) == (listed.path[7], listed.votes[7])
    assert store.period_s.sel(id=list(listed.id[[9, 2]])).values.tolist() == list(listed.period_s[[9, 2]])
    with pytest.raises(KeyError):
        store.sel(id="none")


def test_it_holds_every_models_votes_and_is_all_that_readers_need(run, tmp_path):
    before = open_run(run).to_pandas()
    psrvote("run", "--out", run, "--model", model := shifted_model(tmp_path / "model", 6), *QUICK)
    store = xarray.open_zarr(run / "candidates.zarr")
    assert (
        store[f"votes_{load_model().fingerprint}"].values.tolist()
        == before.votes.tolist()
        != store.votes.values.tolist()
    )
    assert store.votes.equals(store[f"votes_{load_model(model).fingerprint}"])
    after = exported(run)
    shutil.rmtree(run / "store")
    assert exported(run) == after and "State: complete" in psrvote("status", run).stdout
    pd.testing.assert_frame_equal(open_run(run, "shipped").to_pandas(), before)


def test_to_pandas_is_the_export_and_an_export_with_scores_is_an_input(finished, tmp_path):
    psrvote("export", finished, "--out", tmp_path / "all.parquet", "--scores")
    frame = open_run(finished).to_pandas(scores=True)
    pd.testing.assert_frame_equal(frame, pd.read_parquet(tmp_path / "all.parquet"))
    np.testing.assert_array_equal(frame.iloc[:, -len(PHYSICAL.columns) :], open_run(finished).blocks[0].scores())
    psrvote("run", tmp_path / "all.parquet", "--out", tmp_path / "again", *QUICK)
    same = ["id", "path", "votes", "probability", "snr", "period_s"]
    pd.testing.assert_frame_equal(open_run(tmp_path / "again").to_pandas()[same], frame[same])


def test_copies_in_any_wrapping_count_once_and_are_listed(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in" / "a", 12), tmp_path / "run"
    plain = next(path for path in files if path.suffix == ".pfd")
    for ending, module in ("gz", gzip), ("xz", lzma), ("bz2", bz2):
        (tmp_path / "in" / f"b.pfd.{ending}").write_bytes(module.compress(plain.read_bytes()))
    (tmp_path / "in" / "a" / "plot.png").touch()
    (tmp_path / "in" / "0-link").symlink_to("a")
    with tarfile.open(tmp_path / "in" / "c.tar", "w") as tar:
        tar.add(tmp_path / "in" / "a", "a")
    with zipfile.ZipFile(tmp_path / "in" / "d.zip", "w") as archive:
        archive.write(tmp_path / "in" / "c.tar", "inner.tar")
    psrvote("run", tmp_path / "in", "--out", run, "--block-size", 7, *QUICK)
    assert column("path", exported(run)) == list(map(str, files))
    copies = {row["path"]: row["same_as"] for row in rows_of(run / "copies.csv")}
    assert len(copies) == 1 + 3 + 2 * 12 and copies[f"{tmp_path}/in/0-link"] == f"{tmp_path}/in/a"
    assert copies[f"{tmp_path}/in/b.pfd.xz"] == copies[f"{tmp_path}/in/d.zip/inner.tar/a/{plain.name}"] == str(plain)
    assert (
        "Passed over: 3 (3 .png)" in psrvote("status", run).stdout
        and "<dt>.png</dt><dd>3<" in (run / "report.html").read_text()
    )

    ids = column("id", exported(run))
    assert "Scored 0 " in psrvote("run", tmp_path / "in" / "d.zip", "--out", run, *QUICK).stderr
    assert column("id", exported(run)) == ids and not rows_of(run / "copies.csv") and not changes(run)


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_an_archive_cut_in_half_leaves_the_run_incomplete_until_it_is_whole(survey, tmp_path, name):
    copy_of(survey, tmp_path / "in", 20)
    shutil.make_archive(tmp_path / "a", {"a.tar": "tar", "a.tar.gz": "gztar", "a.zip": "zip"}[name], tmp_path / "in")
    whole, command = (tmp_path / name).read_bytes(), ("run", tmp_path / name, "--out", tmp_path / "run", *QUICK)
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    for _ in range(2):
        assert "nothing past" in psrvote(*command, status=1).stderr
    assert (0 < len(rows_of(exported(tmp_path / "run", status=1))) < 20) == ("tar" in name)
    (tmp_path / name).unlink()
    psrvote(*command, status=1 if "tar" in name else 2)
    (tmp_path / name).write_bytes(whole)
    psrvote(*command)
    assert len(rows_of(exported(tmp_path / "run"))) == 20


@pytest.mark.parametrize("how", ["parent", "folders", "list"])
def test_candidates_that_went_to_tape_stay_until_they_are_forgotten(survey, tmp_path, how):
    files, run = copy_of(survey, tmp_path / "in" / "jan", 30), tmp_path / "run"
    (tmp_path / "in" / "feb").mkdir()
    kept = [path.rename(tmp_path / "in" / "feb" / path.name) for path in files[:10]]
    (tmp_path / "list").write_text("\n".join(map(str, kept + files[10:])))
    named = {"parent": ["in"], "folders": ["in/jan", "in/feb"], "list": ["list"]}[how]
    command = ("run", *(tmp_path / each for each in named), "--out", run, *QUICK)
    psrvote(*command)
    before = outcome(run)
    (tmp_path / "in" / "jan").rename(tmp_path / "tape")
    for _ in range(2):
        assert "20 missing files stay" in psrvote(*command).stderr
        assert outcome(run) == before and not changes(run)
    psrvote(*command, "--forget-missing")
    assert changes(run) == {("left", "no longer among the inputs")}
    psrvote(*command)
    assert column("path", exported(run)) == list(map(str, kept))
    assert "no such file" in psrvote(*command, tmp_path / "in" / "march", status=2).stderr


def test_ids_groups_and_labels_outlast_a_move_and_new_files(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in" / "old", 70), tmp_path / "run"
    later = [path.rename(tmp_path / path.name) for path in files[:30]]
    psrvote("run", tmp_path / "in", "--out", run, *QUICK)
    groups = dict(zip(*(column(name, exported(run)) for name in ("id", "group")), strict=True))
    (run / "labels.csv").write_text(f"path,label,id\n{files[40]},1,\n,0,{read(files[41]).id}\n")
    psrvote("run", "--out", run, *QUICK)
    (tmp_path / "in" / "old").rename(tmp_path / "in" / "renamed")
    for path in later:
        path.rename(tmp_path / "in" / path.name)
    psrvote("run", tmp_path / "in", "--out", run, *QUICK)
    rows = rows_of(exported(run))
    assert len(rows) == 70 and {row["id"]: row["group"] for row in rows}.items() >= groups.items()
    assert not any("/old/" in row["path"] for row in rows) and not rows_of(run / "copies.csv")
    assert changes(run) == {("entered", "new candidate")}
    examples = load_examples(run)
    assert (
        examples.labels.tolist() == [True, False] and examples.origins[0] == f"{tmp_path}/in/renamed/{files[40].name}"
    )


def test_changes_tell_a_new_model_from_a_new_threshold(run, tmp_path):
    listed = set(column("id", run / "shortlist.csv"))
    psrvote("run", "--out", run, "--min-votes", 1, *QUICK)
    assert changes(run) == {("entered", "new --min-votes")}
    assert set(column("id", run / "changes.csv")) == set(column("id", run / "shortlist.csv")) - listed
    psrvote("run", "--out", run, "--min-votes", 1, "--model", shifted_model(tmp_path / "model", -8), *QUICK)
    assert changes(run) == {("left", "new model")} and set(column("votes", run / "changes.csv")) == {"0"}


def test_runs_are_merged_by_naming_them_though_their_files_are_gone(survey, tmp_path):
    files = copy_of(survey, tmp_path / "in", 30)
    psrvote("run", tmp_path / "in", "--out", tmp_path / "whole")
    psrvote("run", *files[:20], "--out", tmp_path / "a", *QUICK)
    psrvote("run", *files[10:], "--out", tmp_path / "b")
    shutil.rmtree(tmp_path / "in")
    psrvote("run", tmp_path / "a", tmp_path / "b" / "candidates.zarr", "--out", tmp_path / "merged", "--workers", 1)
    assert outcome(tmp_path / "merged") == outcome(tmp_path / "whole")
    psrvote("run", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "a", "--images", "voted")
    assert outcome(tmp_path / "a") == outcome(tmp_path / "whole")


def test_merged_runs_that_used_one_path_for_two_candidates_keep_both(survey, tmp_path):
    for name, path in zip("ab", (path for path in candidates_in(survey) if path.suffix == ".pfd"), strict=False):
        shutil.copy(path, tmp_path / "scratch.pfd")
        psrvote("run", tmp_path / "scratch.pfd", "--out", tmp_path / name, *QUICK)
    psrvote("run", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "merged", *QUICK)
    assert len(set(column("id", exported(tmp_path / "merged")))) == 2


def test_an_unreadable_pulsarx_table_stops_nothing(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "beam_00002.ar").write_bytes(small_psrfits())
    (tmp_path / "in" / "beam.cands").symlink_to("/proc/self/mem")  # Reading it is an I/O error, for root too.
    psrvote("run", tmp_path / "in", "--out", tmp_path / "run", *QUICK)
    (tmp_path / "in" / "beam.cands").unlink()
    (tmp_path / "in" / "beam.cands").write_text(CANDS)
    assert column("file_dm", exported(tmp_path / "run")) == ["30"]
    psrvote("run", tmp_path / "in", "--out", tmp_path / "run", *QUICK)
    assert column("file_dm", exported(tmp_path / "run")) == ["30.25"]


def test_a_total_under_a_table_of_scores_is_no_candidate(survey, tmp_path):
    psrvote("score", *candidates_in(survey)[:30], "--out", table := tmp_path / "scores.csv")
    total = pd.read_csv(table).iloc[:, 1:].sum()
    table.write_text(table.read_text() + ",".join(["Total", *map(str, total)]) + "\n")
    psrvote("run", table, "--out", tmp_path / "run", *QUICK)
    assert sum(open_run(tmp_path / "run").counts) == 30
    assert re.search(r"Passed over: 1 \(1 rows of totals", psrvote("status", tmp_path / "run").stdout)


@pytest.mark.parametrize("how", ["link", "new list", "pattern"])
def test_taped_candidates_stay_though_the_command_names_them_no_longer(survey, tmp_path, how):
    files, run = copy_of(survey, tmp_path / "in" / "jan", 8), tmp_path / "run"
    (tmp_path / "in" / "feb").mkdir()
    files[0].rename(tmp_path / "in" / "feb" / files[0].name)
    (tmp_path / "link").symlink_to("in")
    for top in "in", "link":
        (tmp_path / "list").write_text("\n".join(map(str, tmp_path.glob("in/*/*"))))
        named = {"link": [tmp_path / top], "new list": [tmp_path / "list"], "pattern": list(tmp_path.glob("in/*"))}
        log = psrvote("run", *named[how], "--out", run, *QUICK).stderr
        shutil.rmtree(tmp_path / "in" / "jan", ignore_errors=True)
    assert "7 missing files stay" in log and sum(open_run(run).counts) == 8
    psrvote("run", "--out", run, "--forget-missing", *QUICK)
    assert sum(open_run(run).counts) == 1


def test_a_damaged_ledger_that_cost_taped_candidates_leaves_the_run_incomplete(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in", 8), tmp_path / "run"
    psrvote(*(command := ("run", tmp_path / "in", "--out", run, *QUICK)))
    files[0].unlink()
    (run / "candidates.zarr" / "files" / "path" / "c.0").write_bytes(b"")
    for _ in range(2):
        assert "damaged, with 1 candidates whose files are gone" in psrvote(*command, status=1).stderr
    psrvote(*command, "--forget-missing")


def test_a_run_among_its_own_inputs_sees_what_has_changed(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in", 8), tmp_path / "run"
    (tmp_path / "in" / "plot.png").touch()
    (tmp_path / "in" / "disk").symlink_to("../unmounted")
    psrvote("run", tmp_path / "in", "--out", run, *QUICK, status=1)
    (tmp_path / "unmounted").mkdir()
    shutil.copy(next(path for path in candidates_in(survey)[8:] if path.suffix == files[0].suffix), files[0])
    psrvote("run", run, tmp_path / "in", "--out", run, *QUICK)
    assert column("id", exported(run)) == [read(path).id for path in files]
    assert open_run(run).passed_over == {".png": 1}


def test_an_export_that_was_typed_in_is_kept(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    psrvote(*(command := ("export", run, "--out", out := tmp_path / "all.csv")))
    out.write_text(typed := "# look at the third\n" + out.read_text())
    for _ in range(2):
        psrvote(*command)
    assert [path.read_text() for path in tmp_path.glob("all-*")] == [typed]


def test_rows_keep_their_ids_as_their_table_grows_and_do_not_count_beside_their_files(survey, tmp_path):
    psrvote("score", *candidates_in(survey)[:30], "--out", table := tmp_path / "scores.csv")
    psrvote("run", table, survey, "--out", tmp_path / "both", *QUICK)
    assert (sum(open_run(tmp_path / "both").counts), open_run(tmp_path / "both").copies) == (300, 30)
    scores, ids = pd.read_csv(table).drop(columns="path"), []
    for rows in 20, 30:
        scores[:rows].to_csv(table, index=False)
        psrvote("run", table, "--out", tmp_path / "run", *QUICK)
        ids.append(column("id", exported(tmp_path / "run")))
    assert ids[1][:20] == ids[0]
