"""Whatever has happened to a survey and its run, the store holds what a plain dictionary says that it should.

The files are tables of one score, and chunks are tiny, so that a few rows cross every kind of boundary.
"""

import os
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
import xarray

from psrvote import load_model
from psrvote.inputs.discovery import Discovery
from psrvote.job import HERE
from psrvote.run import Run
from psrvote.store import candidates, marks
from psrvote.store.choosing import Choice
from psrvote.store.committing import commit
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Plan, own_holders
from psrvote.store.record import Inputs, Tally
from psrvote.store.reduce import Reduction
from psrvote.store.voting import vote
from psrvote_jobs.clusters.config import ClusterConfig
from psrvote_jobs.clusters.local import Local
from psrvote_jobs.driver.planning import scores_for
from psrvote_jobs.driver.scoring import Scoring
from psrvote_jobs.workers.score_task import ScoreTask
from running import counting_model


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "CHUNK", 16)
    (folder := RunFolder(tmp_path / "run")).create()
    return folder


@pytest.fixture
def model(folder, tmp_path):
    model = load_model(counting_model(tmp_path / "model"))
    model.save(folder.model(model.fingerprint))
    return model


def write_table(path, numbers, time=0):
    path.write_text("path,merit\n" + "".join(f"/c/{n}.pfd,{n % 11}\n" for n in numbers))
    os.utime(path, ns=(time, time))


def command(folder, model, named, forget, chance):
    """The driver's steps in this process. Some blocks are lost on the way, and made again with another size."""
    work, discovery = folder.new_work_folder(), Discovery(named, lambda _: True, may_be_gone=True)
    Choice(discovery, forget).write(work / "wanted", discovery.pages(), [], own_holders(folder))
    tally = Tally(counts=[0] * 11, shortlist_votes=10, images="none", provenance={})
    plan = Plan(Inputs(), *scores_for(model), model.fingerprint, tally, work / "wanted")
    task = ScoreTask(folder, model.fingerprint, plan.scores, False, 600, 1)
    scoring = Scoring(plan, task, Local(ClusterConfig(), folder, 1), folder, [], work)
    before = set(folder.blocks.iterdir())
    for loss in 0.3, 0.3, 0:
        scoring.work = replace(task, block_size=chance.randint(2, 9))
        scoring.prepare()
        for batch in scoring.batches * chance.randint(1, 2):
            scoring.work(batch.path)
        for block in set(folder.blocks.iterdir()) - before:
            block.unlink() if chance.random() < loss else before.add(block)
    reduction = Reduction(plan, folder, own_holders(folder), work)
    store = commit(vote(reduction.store(), folder.model(model.fingerprint), HERE), folder, reduction.used_up())
    shutil.rmtree(work)
    return Run(folder.path, store, model.fingerprint, True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PSRVOTE_TEST_HISTORIES", 2))))
def test_any_history_counts_each_candidate_once_and_moves_no_row(tmp_path, folder, model, seed):
    chance, paths = random.Random(seed), [tmp_path / f"{name}.csv" for name in "abcdef"]
    on_disk, stored, ids = {}, {}, []
    for step in range(12):
        for path in chance.sample(paths, 2 if step else 4):
            if chance.random() < 0.3:
                path.unlink(missing_ok=True)
                on_disk.pop(path, None)
            elif step == 0 or path not in on_disk or chance.random() < 0.3:
                on_disk[path] = [chance.randrange(120 if seed % 2 else 10**6) for _ in range(chance.randint(1, 30))]
                write_table(path, on_disk[path], step)
        named = [path for path in paths if (path in on_disk or path in stored) and chance.random() < 0.85]
        forget = chance.random() < 0.2
        stored |= {path: on_disk.get(path, [] if forget else stored.get(path)) for path in named}
        run = command(folder, model, named, forget, chance)

        entries = [(path not in on_disk, n) for path in named for n in stored[path]]
        counted = {}
        for place, (_, n) in sorted(enumerate(entries), key=lambda each: each[1][0]):
            counted.setdefault(n, place)
        expected = sorted(counted, key=counted.get)
        assert [path for chunk in run.blocks for path in chunk.paths()] == [f"/c/{n}.pfd" for n in expected]
        assert [votes for chunk in run.blocks for votes in chunk.votes()] == [n % 11 for n in expected]
        assert (run.copies, run.store.record.unread) == (
            sum(not gone and counted[n] != at for at, (gone, n) in enumerate(entries)),
            0,
        )
        earlier, ids = ids, run.store.read("", ["id"])[0].to_pylist()
        assert ids[: len(earlier)] == earlier and len(set(ids)) == len(ids)
        assert not list(folder.blocks.iterdir())
    dataset = xarray.open_zarr(run.store.path).load()
    counted = dataset.isel(candidate=dataset.counted)
    assert dict(zip(counted.path.values, counted.scores.values.ravel(), strict=True)) == {
        f"/c/{n}.pfd": n % 11 for n in expected
    }
    assert (dataset.votes == np.where(dataset.counted, dataset.scores.values.ravel(), -1)).all()


def test_ids_that_share_a_mark_are_still_two_candidates(tmp_path, folder, model, monkeypatch):
    monkeypatch.setattr(marks, "id_marks", lambda ids: np.ones(len(ids), np.uint64))
    write_table(tmp_path / "a.csv", [1, 12, 1, 12])
    run = command(folder, model, [tmp_path / "a.csv"], False, random.Random(0))
    assert (run.blocks[0].paths(), run.copies) == (["/c/1.pfd", "/c/12.pfd"], 2)


def test_new_files_cost_the_same_wherever_they_sort(tmp_path, folder, model):
    def chunks():
        return {path: path.stat().st_ino for path in folder.candidates.glob("*/c.*")}

    write_table(tmp_path / "m.csv", range(160))
    command(folder, model, [tmp_path / "m.csv"], False, random.Random(0))
    before = chunks()
    write_table(tmp_path / "a.csv", range(200, 210))
    run = command(folder, model, [tmp_path / "a.csv", tmp_path / "m.csv"], False, random.Random(0))
    assert {path.parent.name for path, _ in before.items() - chunks().items()} == {"score"}
    assert [path for block in run.blocks for path in block.paths()] == [
        f"/c/{n}.pfd" for n in (*range(200, 210), *range(160))
    ]
