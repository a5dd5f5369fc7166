"""A run over many nights: rows keep their place, and it remembers what it was told."""

import os
import shutil
import signal
import tarfile

import pandas as pd
import pytest
import xarray

from formats.builders import small_psrfits
from psrvote import load_model, open_run, read
from psrvote.errors import PsrvoteError
from running import (
    candidates_in,
    copy_of,
    exported,
    finish,
    outcome,
    psrvote,
    rows_of,
    shifted_model,
    start,
    with_fault,
)

QUICK = ("--images", "none")


def test_a_dataset_that_is_open_stays_true_when_files_come_and_go(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in", 40), tmp_path / "run"
    later = [path.rename(tmp_path / path.name) for path in files[:15]]
    psrvote(*(command := ("run", tmp_path / "in", "--out", run, *QUICK)))
    before, opened = open_run(run).to_pandas(), xarray.open_zarr(run / "candidates.zarr")
    earlier = open_run(run)
    for path in later:
        path.rename(tmp_path / "in" / path.name)
    files[20].unlink()
    psrvote(*command, "--forget-missing")
    assert opened.id.values.tolist() == before.id.tolist()
    assert opened.votes.values.tolist() == [-1 if row == 5 else votes for row, votes in enumerate(before.votes)]
    assert open_run(run).to_pandas().path.tolist() == [str(path) for path in files if path.exists()]
    with pytest.raises(PsrvoteError, match="open the run again"):
        earlier.to_pandas()


@pytest.mark.parametrize("step", ["store/next.zarr", "candidates.zarr/id/c.0", "candidates.zarr/record/zarr.json"])
def test_a_driver_killed_while_it_moves_chunks_into_the_store_loses_nothing(survey, expected, tmp_path, step):
    psrvote("run", *candidates_in(survey)[100:], "--out", run := tmp_path / "run")
    code = f"""
import os, sys

def kill(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("/run/{step}"):
        os.killpg(0, 9)

sys.addaudithook(kill)
"""
    command = ("run", survey, "--out", run)
    finish(
        start(*command, "--workers", 1, env=with_fault(tmp_path, code), start_new_session=True), status=-signal.SIGKILL
    )
    psrvote("status", run, status=1)
    if "next" not in step:
        assert "if it was killed, repeat it" in psrvote("export", run, "--out", tmp_path / "a.csv", status=1).stderr
    assert "Scored 0 candidates" in psrvote(*command).stderr
    assert outcome(run) == expected


@pytest.mark.parametrize("how", ["as written", "rounded", "moved"])
def test_a_table_of_scores_counts_no_candidate_twice_beside_the_files_that_it_came_from(survey, tmp_path, how):
    files = copy_of(survey, tmp_path / "in", 12)
    with tarfile.open(tar := tmp_path / "z.tar", "w") as archive:
        for path in files[:6]:
            archive.add(path, path.name)
    psrvote("score", tar, *files[6:], "--out", table := tmp_path / "a.csv")
    if how == "rounded":
        pd.read_csv(table).round(2).to_csv(table, index=False)
    if how == "moved":
        tar = tar.rename(tmp_path / "y.tar")
    psrvote("run", table, tar, *files[6:9], "--out", tmp_path / "run", *QUICK)
    ids = open_run(tmp_path / "run").to_pandas().id
    assert len(ids) == 12 and {read(path).id for path in files[:9]} <= set(ids)
    assert len(rows_of(tmp_path / "run" / "copies.csv")) == 9


def test_what_a_table_no_longer_says_gives_way_to_what_the_file_says(survey, tmp_path):
    files, run, table = copy_of(survey, tmp_path / "in", 4), tmp_path / "run", tmp_path / "table.csv"
    psrvote("run", tmp_path / "in", "--out", run, *QUICK)
    own, fold = open_run(run).to_pandas(), read(files[0])
    (known := tmp_path / "known.csv").write_text(
        f"name,ra,dec,period,dm\nJ0000+0001,{fold.ra_deg},{fold.dec_deg},{own.period_s[0]},{own.dm[0]}\n"
    )

    def said(text, *inputs):
        table.write_text(text)
        assert "Scored 0 " in psrvote("run", *inputs, "--out", run, "--catalogue", known).stderr
        return open_run(run).to_pandas()

    wrong = f"path,ra,dec,beam,note\nin,,,,\n{files[0]},{(fold.ra_deg + 90) % 360},0,7,a\n{files[1]},1,1,8,b\n"
    now = said(wrong, table)
    assert now.known_pulsar.isna()[0] and now.note[:2].tolist() == ["a", "b"]
    pd.testing.assert_frame_equal(said("path\n", tmp_path / "in"), now)
    assert xarray.open_zarr(run / "candidates.zarr").file_ra_deg.values.tolist() == own.ra_deg.tolist()

    now = said(f"path,ra,dec,beam\nin,,,\n{files[0]},,,7\n", table)
    assert now.known_pulsar[0] == "J0000+0001" and now.ra_deg.tolist() == own.ra_deg.tolist()
    assert now.beam[0] == "7" and now.beam[1:].equals(own.beam[1:].astype(now.beam.dtype)) and "note" not in now
    assert "extra_note" not in xarray.open_zarr(run / "candidates.zarr", consolidated=False)


def test_of_two_tables_the_later_decides_the_columns_that_it_has(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in", 2), tmp_path / "run"
    (tmp_path / "a.csv").write_text(f"path,beam,note\n{files[0]},1,a\n{files[1]},2,b\n")
    (tmp_path / "b.csv").write_text(f"path,note\nin,c\n{files[1]},\n")
    for name in "a.csv", "b.csv":
        psrvote("run", tmp_path / name, "--out", run, *QUICK)
    assert [(row["beam"], row["note"]) for row in rows_of(exported(run))] == [("1", "c"), ("2", "")]


def test_a_run_remembers_its_model_and_its_settings_until_they_are_given_again(survey, tmp_path):
    copy_of(survey, tmp_path / "in", 30)
    command, run = ("run", tmp_path / "in", "--out", tmp_path / "run"), tmp_path / "run"
    psrvote(*command, "--model", model := shifted_model(tmp_path / "model", 6), "--min-votes", 3, "--images", "all")
    before, fingerprint = outcome(run), load_model(model).fingerprint
    shutil.rmtree(model)
    assert f"As before: --model {fingerprint} --min-votes 3 --images all" in psrvote(*command).stderr
    assert outcome(run) == before and not rows_of(run / "changes.csv")
    (run / "store" / "settings.json").write_bytes(b"")
    psrvote(*command)
    assert outcome(run) == before
    psrvote(*command, "--model", "shipped", "--min-votes", 10, "--images", "voted")
    psrvote(*command)
    psrvote("run", tmp_path / "in", "--out", tmp_path / "fresh")
    assert outcome(run) == outcome(tmp_path / "fresh")


def test_a_catalogue_joins_those_that_the_run_has_and_replaces_only_its_own_copy(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in", 2), tmp_path / "run"
    psrvote("run", tmp_path / "in", "--out", run, *QUICK)
    own = open_run(run).to_pandas()

    def named_by(catalogue=None, row=0, name="", *options):
        if catalogue:
            (path := tmp_path / catalogue).parent.mkdir(exist_ok=True)
            values = ",".join(map(str, own.loc[row, ["ra_deg", "dec_deg", "period_s", "dm"]]))
            path.write_text(f"name,ra,dec,period,dm\n{name},{values}\n")
            options += ("--catalogue", path)
        psrvote("run", *files, "--out", run, *options)
        return [row.get("known_pulsar") for row in rows_of(exported(run))]

    assert named_by("atnf/known.csv", 0, "J0000+0001") == ["J0000+0001", ""]
    shutil.rmtree(tmp_path / "atnf")
    assert named_by("mine/known.csv", 1, "J0000+0002") == ["J0000+0001", "J0000+0002"]
    assert named_by("mine/known.csv", 1, "J0000+0003") == ["J0000+0001", "J0000+0003"]
    assert named_by("mine/known.csv", 1, "J0000+0003", "--forget-catalogues") == ["", "J0000+0003"]
    assert named_by(None, 0, "", "--forget-catalogues") == [None, None]


@pytest.mark.parametrize("harm", ["removed", "flipped"])
def test_lost_panels_are_made_again_though_the_second_opinion_is_stored(survey, run, harm):
    before, shard = open_run(run).blocks[0].panels(), run / "candidates.zarr" / "panels" / "panels" / "c.0.0.0.0"
    voted = open_run(run).blocks[0].votes().nonzero()[0]
    if harm == "removed":
        shard.unlink()
    else:
        shard.write_bytes(bytes(200_000) + shard.read_bytes()[200_000:])
    assert any(panels is None for panels in open_run(run).blocks[0].panels(voted))
    assert "whose panels were not kept" in psrvote("run", survey, "--out", run).stderr
    after = open_run(run).blocks[0].panels()
    assert all((before[row] == after[row]).all() for row in voted)


@pytest.mark.parametrize("packed", [False, True])
def test_a_file_that_is_found_changed_with_its_size_and_time_the_same_is_scored_again(tmp_path, packed):
    def write(seed):
        (tmp_path / "a.ar").write_bytes(small_psrfits(seed))
        if packed:
            shutil.make_archive(tmp_path / "a", "tar", tmp_path, "a.ar")
        os.utime(path := tmp_path / ("a.tar" if packed else "a.ar"), (1, 1))
        return path

    psrvote(*(command := ("run", write(1), "--out", run := tmp_path / "run", *QUICK)))
    write(2)
    assert "changed since the run" in psrvote("inject", run, "--count", 2, status=1).stderr
    assert "Scored 1 candidate" in psrvote(*command).stderr
    assert open_run(run).blocks[0].ids() == [read(tmp_path / "a.ar").id]
    assert "Scored 0 candidates" in psrvote(*command).stderr
    psrvote("inject", run, "--count", 2)


def test_a_label_follows_its_candidate_through_an_edited_header_but_not_to_another_candidate(survey, tmp_path):
    (tmp_path / "in").mkdir()
    (edited := tmp_path / "in" / "a.ar").write_bytes(small_psrfits())
    first, second, *_ = (path for path in candidates_in(survey) if path.suffix == ".pfd")
    shutil.copy(first, reused := tmp_path / "in" / "b.pfd")
    psrvote(*(command := ("run", tmp_path / "in", "--out", run := tmp_path / "run", *QUICK)))
    rows = [f"{path},1,{read(path).id}\n" for path in (edited, reused)]
    (run / "labels.csv").write_text("".join(["path,label,id\n", *rows]))
    shutil.copy(second, reused)
    for card, value in (b"'test    '", b"'J1234   '"), (b" 1400.0", b" 1400.5"):
        assert card in edited.read_bytes()
        edited.write_bytes(edited.read_bytes().replace(card, value))
        assert f"belong to no candidate of the run: 1 ({reused})" in psrvote(*command).stderr
        assert [row["verdict"] for row in rows_of(exported(run))] == ["pulsar", ""]
    edited.rename(tmp_path / "in" / "c.ar")
    psrvote(*command)
    assert [row["verdict"] for row in rows_of(exported(run))] == ["", "pulsar"]


@pytest.mark.parametrize("what", ["forgotten it", "an older fold of it"])
def test_a_taped_candidate_outlasts_the_merging_of_a_run_that_has(survey, tmp_path, what):
    (kept, taped), folds = copy_of(survey, tmp_path / "in", 2), candidates_in(survey)[2:]
    ours, theirs = (("run", tmp_path / "in", *QUICK, "--out", tmp_path / name) for name in ("ours", "theirs"))
    psrvote(*theirs)
    if what != "forgotten it":
        shutil.copy(next(path for path in folds if path.suffix == taped.suffix), taped)
    psrvote(*ours)
    ids = {read(kept).id, read(taped).id}
    taped.unlink()
    if what == "forgotten it":
        psrvote(*theirs, "--forget-missing")
    psrvote(*ours, tmp_path / "theirs")
    assert ids <= set(open_run(tmp_path / "ours").to_pandas().id)


def test_merging_a_run_again_takes_what_it_has_seen_replaced_or_withdrawn(survey, tmp_path):
    (first, second), table = copy_of(survey, tmp_path / "in", 2), tmp_path / "table.csv"
    night, whole = tmp_path / "night", tmp_path / "whole"
    table.write_text(f"path,ra,dec\n{first},10,10\n{second},,\n")
    psrvote("run", table, "--out", night, *QUICK)
    psrvote("run", night, "--out", whole, *QUICK)
    shutil.copy(next(path for path in candidates_in(survey)[2:] if path.suffix == second.suffix), second)
    os.utime(second, (1, 1))
    table.write_text(f"path\n{first}\n{second}\n")
    psrvote("run", table, "--out", night)
    for _ in range(2):
        psrvote("run", whole, night, "--out", whole)
        assert exported(whole) == exported(night)


def test_a_store_of_many_chunks_that_grew_out_of_order_gives_what_one_command_gives(survey, tmp_path, monkeypatch):
    files, table = candidates_in(survey), tmp_path / "table.csv"
    table.write_text("path,beam,note\n" + "".join(f"{path},{n % 7},n{n}\n" for n, path in enumerate(files)))
    psrvote("run", table, "--out", tmp_path / "whole", "--images", "all")
    monkeypatch.setattr("psrvote.store.candidates.CHUNK", 32)
    for night in files[2::3], files[1::3], [table]:
        psrvote("run", *night, "--out", tmp_path / "run", "--images", "all", "--block-size", 45, "--workers", 2)
    assert len(open_run(tmp_path / "run").blocks) == 10 and outcome(tmp_path / "run") == outcome(tmp_path / "whole")
    for run in "whole", "run":
        psrvote("inject", tmp_path / run, "--count", 40)
    assert (tmp_path / "run" / "injections.csv").read_bytes() == (tmp_path / "whole" / "injections.csv").read_bytes()


def test_a_run_may_lie_in_a_folder_whose_name_is_not_utf_8(survey, tmp_path):
    run = tmp_path / os.fsdecode(b"caf\xe9") / "run"
    finish(start("run", *candidates_in(survey)[:5], "--out", run, "--workers", 1, errors="replace"))
    assert len(open_run(run).to_pandas()) == 5
