"""The score stage: rounds of tasks on whatever the plan lacks."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.columns import as_array, conformed
from psrvote.inputs.files import FILE_SCHEMA, Fault, InputFile, files_in
from psrvote.job import Job, TaskFailed
from psrvote.store import ledger
from psrvote.store.folder import RunFolder
from psrvote.store.plan import HasPieces, Holder, Plan, own_holders
from psrvote.store.spool import spool, spooled
from psrvote.store.variables import State
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.console import say
from psrvote_jobs.driver.batches import Batch, cut_batches, unpack
from psrvote_jobs.driver.early import EarlyStart
from psrvote_jobs.driver.pool import Pool
from psrvote_jobs.driver.stored import SPAN_SCHEMA, Stored
from psrvote_jobs.status import Status
from psrvote_jobs.workers.score_task import MAX_NAMED_FAULTS, Receipt, ScoreTask, trail_of

PARTS_AHEAD = 8  # One process inflates no faster than this many score.

_SHRINKING = 4
_PAUSE_S = 0.5
_MAX_SUSPECTS = 100  # Past that, it is not the files that end the workers.
_GONE = "gone before all of it was scored for this model; bring it back, name an earlier --model, or --forget-missing"


class Scoring(Job):
    """Each round asks the ledger for the plan's gaps, and cuts them into batches. It holds counts, never candidates."""

    name = "score"
    work: ScoreTask

    def __init__(
        self, plan: Plan, task: ScoreTask, cluster: Cluster, stored: RunFolder, merged: list[Holder], scratch: Path
    ) -> None:
        """`stored` has the run's own stores and blocks, and `merged` are the stores of other runs."""
        self.plan = plan
        self.work = task
        self.scored = 0

        self.batches: list[Batch] = []
        """Those of the coming round."""

        self._cluster = cluster
        self._stored = stored
        self._merged = merged
        self._scratch = scratch
        self._status = Status()
        self._unread: dict[str, str] = {}
        self._waiting: dict[Path, Batch] = {}
        self._holders: dict[int, Holder] = {}
        self._spans = scratch / "spans.arrow"
        self._blocks_before = self._scored_before = self._resumed = 0
        self._began: float | None = None
        self._read_by_workers: dict[str, int] = {}
        self._lost_a_task = False

        self._deaths: Counter[bytes] = Counter()
        """How often a worker has died at each trail."""

    def holders(self) -> list[Holder]:
        return [*own_holders(self._stored), *self._merged]

    @property
    def unread(self) -> list[Fault]:
        """The first of the files that the last round could not read, and why."""
        return sorted(self._unread.items())

    def prepare(self, early: EarlyStart | None = None) -> None:
        """Cut what has not been scored into batches, behind any that have been sent already."""
        self._unread = dict(self.plan.inputs.faults[:MAX_NAMED_FAULTS])
        # What was sent early comes first, so that the blocks that it has made are not taken for an earlier command's.
        sent: list[HasPieces] = [early] if early else []
        self._holders = dict(enumerate(self.holders(), len(sent)))
        gaps = self._scratch / "gaps.arrow"
        with self.plan.compared_with([*sent, *self._holders.values()], self._scratch) as db:
            spool(gaps, map(self._readable, db.pages(ledger.gaps())), FILE_SCHEMA)
            has_work = (early and early.batches) or any(map(len, spooled(gaps)))
            spool(self._spans, db.pages(ledger.counted_pieces()) if has_work else [], SPAN_SCHEMA)
        self.batches = cut_batches(lambda: spooled(gaps), self.work.block_size, self._cluster, self._scratch)
        if early:
            self.batches[:0] = early.batches

    def run(self, pool: Pool) -> None:
        """Score all that can be scored. What cannot is then among `unread`."""
        self._status, self._read_by_workers = pool.status, pool.progress
        self._status.blocks = self._status.blocks_done = self._blocks_stored()
        stored = Stored.of(self.plan, self._holders, spooled(self._spans))
        self._status.counts, self._status.rejections = stored.counts.tolist(), dict(stored.rejections)
        self._resumed = stored.in_blocks
        with suppress(TaskFailed):
            pool.finish(self)
        for path in self._waiting:
            files = (file for table in spooled(path) for file in files_in(table))
            self._note_unread((file.path, f"not scored: {self.failure}") for file in files)
        self.progress()

    def achieved(self) -> int:
        """Finding a file that ends workers is progress too."""
        return self._blocks_stored() + min(len(self._deaths), _MAX_SUSPECTS)

    def try_again(self) -> None:
        self._learn_from_last_round()
        time.sleep(_PAUSE_S)
        self.prepare()

    def undone(self) -> Iterable[Path]:
        """The batches that have been prepared."""
        self._blocks_before, self._scored_before = self._blocks_stored(), self._resumed + self.scored
        self._began, self._lost_a_task = None, False
        self._waiting = {batch.path: batch for batch in self.batches}
        self._status.blocks = self._status.blocks_done + sum(batch.blocks for batch in self.batches)
        self.ahead = len(self.batches) + min(self._cluster.capacity, PARTS_AHEAD) + 1

        # Where workers would be idle, the driver inflates the largest compressed archive for them all.
        largest = max(self.batches, key=lambda batch: batch.stream.size if batch.stream else 0, default=None)
        if largest and largest.stream and len(self.batches) < self._cluster.capacity and not self.work.careful:
            others = [batch.path for batch in self.batches if batch is not largest]
            return chain(others, self._parts_of(largest, largest.stream))
        return list(self._waiting)

    def succeeded(self, batch: Path, receipt: Receipt) -> None:
        status = self._status
        self.scored += receipt.candidates
        self._note_unread(receipt.unread)
        status.counts = np.add(status.counts, receipt.counts).tolist()
        status.rejections = dict(sorted((Counter(status.rejections) + Counter(receipt.rejected)).items()))
        status.unread = len(self._unread)
        status.blocks_done += receipt.blocks
        status.blocks += receipt.blocks - self._waiting.pop(batch).blocks  # That was an estimate.
        if receipt.worth_retrying and not self.failure:
            self.failure = TaskFailed("some files met a fault of the machine")

    def failed(self, batch: Path, failure: TaskFailed) -> None:
        super().failed(batch, failure)
        self._lost_a_task = True
        if trail_of(batch).exists():
            self._deaths[trail_of(batch).read_bytes()] += 1

    def progress(self) -> tuple[int, int, str]:
        status = self._status
        read = {batch: self._read_by_workers.get(path.name, 0) for path, batch in self._waiting.items()}
        status.candidates_done = self._resumed + self.scored + sum(read.values())
        status.candidates = status.candidates_done + sum(max(batch.candidates - n, 0) for batch, n in read.items())
        if self._began is None and status.workers:
            self._began = time.monotonic()
        if self._began is not None:
            status.rate = (status.candidates_done - self._scored_before) / (time.monotonic() - self._began + 1e-3)
        return status.candidates_done, status.candidates, status.progress()

    def _learn_from_last_round(self) -> None:
        """After a lost task, be careful, and shun files at which workers have died twice or cut blocks smaller."""
        if not self._lost_a_task:
            return
        task, size = self.work, self.work.block_size
        fatal = frozenset(os.fsdecode(trail.partition(b" ")[2]) for trail, deaths in self._deaths.items() if deaths > 1)
        if self._blocks_stored() == self._blocks_before and fatal == task.fatal:
            largest = max(1, *(batch.candidates for batch in self.batches))
            size = math.ceil(min(size, largest) / _SHRINKING)
            say(f"No block was finished, so the rest is cut into smaller ones, of {size:,}")
        self.work = replace(task, block_size=size, careful=True, fatal=fatal)

    def _parts_of(self, whole: Batch, archive: InputFile) -> Iterator[Path]:
        for part in unpack(archive, self.work.block_size, self._scratch):
            whole = whole._replace(candidates=max(whole.candidates - part.candidates, 0))
            self._waiting |= {whole.path: whole, part.path: part}
            self._status.blocks += 1
            yield part.path
        self._status.blocks -= self._waiting.pop(whole.path).blocks

    def _readable(self, gaps: pa.Table) -> pa.Table:
        is_gone = as_array(gaps["state"]) == State.GONE
        self._note_unread((os.fsdecode(path), _GONE) for path in gaps["path"].filter(is_gone).to_pylist())
        return conformed(gaps.filter(~is_gone), FILE_SCHEMA)

    def _note_unread(self, faults: Iterable[Fault]) -> None:
        for path, reason in islice(faults, max(MAX_NAMED_FAULTS - len(self._unread), 0)):
            self._unread.setdefault(path, reason)

    def _blocks_stored(self) -> int:
        return len(list(self._stored.blocks.glob("*.block")))
