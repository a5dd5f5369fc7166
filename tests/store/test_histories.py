"""Whatever has happened to a survey and its run, the store holds what a plain dictionary says that it should.

The files are tables of one score, and chunks are tiny, so that a few rows cross every kind of boundary.
"""

import os
import random
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import xarray

from psrvote import load_model
from psrvote.inputs.discovery import Discovery
from psrvote.store import copies, reduce
from psrvote.store.choice import Choice
from psrvote.store.chunk import chunks_of
from psrvote.store.copies import find_copies
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Inputs, Plan, own_holders
from psrvote.store.record import Tally
from psrvote.store.voting import vote
from psrvote_jobs.clusters.config import ClusterConfig
from psrvote_jobs.clusters.local import Local
from psrvote_jobs.driver.planning import scores_for
from psrvote_jobs.driver.scoring import Scoring
from psrvote_jobs.workers.score_job import ScoreJob
from running import counting_model


def command(folder, model, named, forget, chance):
    """The driver's steps in this process. Some blocks are lost on the way, and made again with another size."""
    work, discovery = folder.new_work_folder(), Discovery(named, lambda _: True, may_be_gone=True)
    Choice(discovery, forget).write(work / "wanted", discovery.pages(), [], own_holders(folder))
    tally = Tally(counts=[0] * 11, shortlist_votes=10, images="none", provenance={})
    plan = Plan(Inputs(), *scores_for(model), model.fingerprint, tally, work / "wanted")
    job = ScoreJob(folder, model.fingerprint, plan.scores, False, 600, 1)
    scoring, before = Scoring(plan, job, Local(ClusterConfig(), folder, 1), work, []), set(folder.blocks.iterdir())
    for loss in 0.3, 0.3, 0:
        scoring.job = replace(job, block_size=chance.randint(2, 9))
        scoring.prepare()
        for batch in scoring.batches * chance.randint(1, 2):
            scoring.job(batch.path)
        for block in set(folder.blocks.iterdir()) - before:
            block.unlink() if chance.random() < loss else before.add(block)
    reduction = reduce.Reduction(plan, own_holders(folder), work)
    store = reduction.commit(vote(reduction.store(), folder.model(model.fingerprint), reduce.here), folder)
    shutil.rmtree(work)
    return store


@pytest.mark.parametrize("seed", range(int(os.environ.get("PSRVOTE_TEST_HISTORIES", 2))))
def test_any_history_counts_each_candidate_once(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(reduce, "CHUNK", 16)
    monkeypatch.setattr(reduce, "_SMALLEST_CHUNK", 16)
    chance, folder = random.Random(seed), RunFolder(tmp_path / "run")
    folder.create()
    model = load_model(counting_model(tmp_path / "model"))
    model.save(folder.model(model.fingerprint))
    paths = [tmp_path / f"{name}.csv" for name in "abcdef"]
    on_disk, stored = {}, {}
    for step in range(12):
        for path in chance.sample(paths, 2 if step else 4):
            if chance.random() < 0.3:
                path.unlink(missing_ok=True)
                on_disk.pop(path, None)
            elif step == 0 or path not in on_disk or chance.random() < 0.3:
                on_disk[path] = [chance.randrange(120 if seed % 2 else 10**6) for _ in range(chance.randint(1, 30))]
                path.write_text("path,merit\n" + "".join(f"/c/{n}.pfd,{n % 11}\n" for n in on_disk[path]))
                os.utime(path, ns=(step, step))
        named = [path for path in paths if (path in on_disk or path in stored) and chance.random() < 0.85]
        forget = chance.random() < 0.2
        stored |= {path: on_disk.get(path, [] if forget else stored.get(path)) for path in named}
        store = command(folder, model, named, forget, chance)

        entries = [(path not in on_disk, n) for path in named for n in stored[path]]
        counted = {}
        for place, (_, n) in sorted(enumerate(entries), key=lambda each: each[1][0]):
            counted.setdefault(n, place)
        expected = sorted(counted, key=counted.get)
        assert [path for chunk in chunks_of(store) for path in chunk.paths()] == [f"/c/{n}.pfd" for n in expected]
        assert [votes for chunk in chunks_of(store) for votes in chunk.votes()] == [n % 11 for n in expected]
        assert (store.record.copies, store.record.unread) == (
            sum(not gone and counted[n] != at for at, (gone, n) in enumerate(entries)),
            0,
        )
    assert xarray.open_zarr(store.path).scores.values.ravel().tolist() == [n % 11 for n in expected]


def test_two_ids_that_share_a_key_are_two_candidates(monkeypatch):
    monkeypatch.setattr(copies, "_keys", lambda names: np.zeros(len(names), np.uint64))
    entries = pa.table({"id": [letter * 16 for letter in "abab"], "kind": [0] * 4, "gone": [False] * 4})
    assert [each.tolist() for each in find_copies(lambda: iter([entries]), 4)] == [
        [True, True, False, False],
        [2, 3],
        [0, 1],
    ]
