"""The score stage: rounds of jobs on whatever the plan lacks."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.columns import as_array
from psrvote.inputs.files import FILES, Fault, InputFile, files_in
from psrvote.store.pieces import Holder, spool, spooled
from psrvote.store.plan import Plan, cover, own_holders
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.console import say
from psrvote_jobs.driver.batches import Batch, cut_batches, unpack
from psrvote_jobs.driver.early import EarlyStart
from psrvote_jobs.driver.pool import Pool, rounds
from psrvote_jobs.status import Status
from psrvote_jobs.workers.score_job import MAX_NAMED_FAULTS, Outcome, ScoreJob, trail_of

_SHRINKING = 4
_PAUSE_S = 0.5
PARTS_AHEAD = 8  # One process inflates no faster than this many score.
_MAX_SUSPECTS = 100  # Past that, it is not the files that end the workers.
_GONE = "gone before all of it was scored for this model; bring it back, name an earlier --model, or --forget-missing"


@dataclass
class Scoring:
    """Holds counts, never candidates."""

    plan: Plan
    job: ScoreJob
    cluster: Cluster
    work: Path

    merged: list[Holder]
    """The stores of other runs."""

    batches: list[Batch] = field(default_factory=list, init=False)
    """Those of the coming round."""

    scored: int = field(default=0, init=False)

    _reasons: dict[str, str] = field(default_factory=dict, init=False)
    _trails: Counter[bytes] = field(default_factory=Counter, init=False)

    def holders(self) -> list[Holder]:
        return [*own_holders(self.job.folder), *self.merged]

    @property
    def unread(self) -> list[Fault]:
        """The first of the files that the last round could not read, and why."""
        return sorted(self._reasons.items())

    def prepare(self, early: EarlyStart | None = None) -> None:
        """Cut what has not been scored into batches, behind any that have been sent already."""
        self._reasons = dict(self.plan.inputs.faults[:MAX_NAMED_FAULTS])
        spool(gaps := self.work / "gaps.arrow", self._gaps(early), FILES)
        rest = cut_batches(lambda: spooled(gaps), self.job.block_size, self.cluster, self.work)
        self.batches = [*(early.batches if early else ()), *rest]

    def run(self, pool: Pool) -> None:
        """After a job is lost, the next round is careful."""
        status = pool.status
        status.blocks = status.blocks_done = self._blocks_stored()
        status.counts = [0] * len(self.plan.tally["counts"])
        for number in rounds(lambda: self._blocks_stored() + min(len(self._trails), _MAX_SUSPECTS)):
            if number:
                time.sleep(_PAUSE_S)
                self.prepare()
            stored = self._blocks_stored()
            failed, worth_retrying = self._round(pool, status)
            if not failed and not worth_retrying:
                return
            fatal = frozenset(
                os.fsdecode(each.partition(b" ")[2]) for each, deaths in self._trails.items() if deaths > 1
            )
            size = self.job.block_size
            if failed and self._blocks_stored() == stored and fatal == self.job.fatal:
                size = math.ceil(min(size, max(1, *(each.candidates for each in self.batches))) / _SHRINKING)
                say(f"No block was finished, so the rest is cut into smaller ones, of {size:,}")
            self.job = replace(self.job, block_size=size, careful=failed or self.job.careful, fatal=fatal)

    def _round(self, pool: Pool, status: Status) -> tuple[bool, bool]:
        waiting = {batch.path: batch for batch in self.batches}
        status.blocks = status.blocks_done + sum(batch.blocks for batch in self.batches)
        failed = worth_retrying = False
        before, began = self.scored, None

        def report() -> tuple[int, int, str]:
            nonlocal began
            reading = [(pool.progress.get(path.name, 0), batch.candidates) for path, batch in waiting.items()]
            status.candidates_done = self.scored + sum(done for done, _ in reading)
            status.candidates = self.scored + sum(map(max, reading))
            if began := began or (status.workers and time.monotonic()):
                status.rate = (status.candidates_done - before) / (time.monotonic() - began + 1e-3)
            return status.candidates_done, status.candidates, status.progress()

        def parts_of(whole: Batch, archive: InputFile) -> Iterator[Path]:
            for part in unpack(archive, self.job.block_size, self.work):
                whole = waiting[whole.path] = whole._replace(candidates=max(whole.candidates - part.candidates, 0))
                waiting[part.path], status.blocks = part, status.blocks + 1
                yield part.path
            status.blocks -= waiting.pop(whole.path).blocks

        paths: Iterable[Path] = list(waiting)
        largest = max(self.batches, key=lambda batch: batch.stream.size if batch.stream else 0, default=None)
        if largest and largest.stream and len(waiting) < pool.capacity and not self.job.careful:
            paths = chain((path for path in paths if path != largest.path), parts_of(largest, largest.stream))
        ahead = len(waiting) + min(pool.capacity, PARTS_AHEAD) + 1
        for path, outcome in pool.round("score", self.job, paths, report, ahead):
            if isinstance(outcome, Outcome):
                self._note(outcome, status)
                status.blocks_done += outcome.blocks
                status.blocks += outcome.blocks - waiting.pop(path).blocks  # That was an estimate.
                worth_retrying |= outcome.worth_retrying
            else:
                failed = True
                self._trails.update([trail_of(path).read_bytes()] if trail_of(path).exists() else [])
        for path in waiting:
            files = (file for table in spooled(path) for file in files_in(table))
            self._name((file.path, f"not scored: {pool.failure}") for file in files)
        report()
        return failed, worth_retrying

    def _note(self, outcome: Outcome, status: Status) -> None:
        self.scored += outcome.candidates
        self._name(outcome.unread)
        status.counts = np.add(status.counts, outcome.counts).tolist()
        status.rejections = dict(sorted((Counter(status.rejections) + Counter(outcome.rejected)).items()))
        status.unread = len(self._reasons)

    def _gaps(self, early: EarlyStart | None) -> Iterator[pa.Table]:
        for _, gaps, _ in cover(self.plan, [*self.holders(), *filter(None, [early])]):
            gone = as_array(gaps["gone"])
            self._name((os.fsdecode(path), _GONE) for path in gaps["path"].filter(gone).to_pylist())
            yield gaps.filter(~gone).append_column("offset", [np.zeros(np.count_nonzero(~gone), np.int64)])

    def _name(self, faults: Iterable[Fault]) -> None:
        for _, (path, reason) in zip(range(MAX_NAMED_FAULTS - len(self._reasons)), faults, strict=False):
            self._reasons.setdefault(path, reason)

    def _blocks_stored(self) -> int:
        return len(list(self.job.folder.blocks.glob("*.block")))
