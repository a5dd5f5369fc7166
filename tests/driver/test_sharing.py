"""Work that one process would otherwise do alone: planning, and one compressed archive."""

import os
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from psrvote import open_run
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.score_tables import slices
from psrvote_jobs.driver.batches import unpack
from psrvote_jobs.driver.pool import Pool
from running import candidates_in, counting_model, outcome, psrvote, rows_of, wait_until


def test_helpers_find_what_one_process_finds(tmp_path, monkeypatch):
    monkeypatch.setattr("psrvote.inputs.discovery.PAGE", 50)
    for number in range(400):
        (folder := tmp_path / "in" / f"{number % 3}" / f"{number % 7}" / ("x" * (number % 2))).mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"{number}.{'png' if number % 5 == 0 else 'pfd'}").touch()
    (tmp_path / "in" / "0" / "again").symlink_to(tmp_path / "in" / "1")
    inputs, asked = [tmp_path / "in", *tmp_path.glob("in/2/*/*.pfd")], []
    alone, helped = Discovery(inputs), Discovery(inputs)
    helped.helper = lambda call: asked.append(call) or (call if len(asked) % 3 else None)
    assert (files := list(helped)) == list(alone) and len(asked) > 5
    assert [file.path for file in files] == sorted(map(str, tmp_path.glob("in/**/*.pfd")))
    assert (helped.passed_over, helped.same_folders) == (alone.passed_over, alone.same_folders)


def test_blocks_are_scored_and_workers_help_while_planning_goes_on(survey, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("psrvote_jobs.driver.early._PATIENCE_S", 0)
    monkeypatch.setattr("psrvote.inputs.discovery.PAGE", 40)
    run, if_idle, helped = tmp_path / "run", Pool.if_idle, []

    def once_idle(pool, *call):
        helped.append((wait_until(lambda: if_idle(pool, *call)), len(list(run.rglob("*.block")))))
        return helped[-1][0]

    monkeypatch.setattr(Pool, "if_idle", once_idle)
    told = psrvote("run", survey, "--out", run, "--workers", 1, "--block-size", 35).stderr
    assert max(blocks for _, blocks in helped) > 0 and "Scored 300 candidates" in told
    assert outcome(run) == expected


@pytest.mark.parametrize("kept", [1, 0.6])
def test_one_compressed_archive_is_inflated_once_and_scored_by_all(survey, tmp_path, monkeypatch, kept):
    with tarfile.open(path := tmp_path / "all.tar.gz", "w:gz", compresslevel=1) as archive:
        for each in candidates_in(survey)[:80]:
            archive.add(each, each.name)
    os.truncate(path, int(kept * path.stat().st_size))
    command, status = ("run", path, "--images", "none", "--block-size", 9, "--out"), int(kept < 1)
    psrvote(*command, tmp_path / "alone", "--workers", 1, status=status)
    monkeypatch.setattr("psrvote_jobs.driver.batches._WORTH_UNPACKING", 0)
    monkeypatch.setattr(
        "psrvote_jobs.driver.scoring.unpack",
        lambda *arguments: (parts.append(each) or each for each in unpack(*arguments)),
    )
    parts = []
    psrvote(*command, tmp_path / "shared", "--workers", 2, status=status)
    assert len(parts) > 3 and (count := rows_of(tmp_path / "shared" / "votes.csv")[-1]["candidates"]) != "0"
    assert (count == "80") == (kept == 1)
    for name in "votes.csv", "shortlist.csv", *["unread.csv"] * status:
        assert (tmp_path / "shared" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()


def test_a_large_parquet_table_is_shared_by_its_row_groups_and_gives_what_one_reader_gives(tmp_path, monkeypatch):
    table, model = tmp_path / "a.parquet", counting_model(tmp_path / "model")
    pq.write_table(pa.table({"merit": np.arange((1 << 20) + 5) % 997 // 996 * 10}), table, row_group_size=300_000)
    command = ("run", table, "--model", model, "--block-size", 10_000, "--out")
    assert [part.start for part, _ in slices(*Discovery([table], lambda _: True), 200_000)] == [0, 3e5, 6e5, 9e5]
    psrvote(*command, tmp_path / "shared", "--workers", 2)
    monkeypatch.setattr("psrvote.inputs.score_tables.slices", lambda *_: None)
    psrvote(*command, tmp_path / "alone")
    for name in "votes.csv", "shortlist.csv":
        assert (tmp_path / "shared" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()
    assert sum(open_run(tmp_path / "shared").counts) == (1 << 20) + 5
