"""The score stage: rounds of jobs on whatever the plan lacks."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.columns import as_array
from psrvote.inputs.files import FILES, Fault
from psrvote.store.pieces import Holder, spool, spooled
from psrvote.store.plan import Plan, cover, own_holders
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.console import say
from psrvote_jobs.driver.batches import Batch, cut_batches
from psrvote_jobs.driver.pool import Pool, rounds
from psrvote_jobs.status import Status
from psrvote_jobs.workers.score_job import MAX_NAMED_FAULTS, Outcome, ScoreJob, trail_of

_SHRINKING = 4
_PAUSE_S = 0.5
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

    def prepare(self) -> None:
        """Cut what has not been scored into batches."""
        self._reasons = dict(self.plan.inputs.faults[:MAX_NAMED_FAULTS])
        spool(gaps := self.work / "gaps.arrow", self._gaps(), FILES)
        self.batches = cut_batches(lambda: spooled(gaps), self.job.block_size, self.cluster, self.work)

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

        for path, outcome in pool.round("score", self.job, list(waiting), report, len(waiting)):
            if isinstance(outcome, Outcome):
                self._note(outcome, status)
                status.blocks_done += outcome.blocks
                status.blocks += outcome.blocks - waiting.pop(path).blocks  # That was an estimate.
                worth_retrying |= outcome.worth_retrying
            else:
                failed = True
                self._trails.update([trail_of(path).read_bytes()] if trail_of(path).exists() else [])
        for path in waiting:
            paths = (os.fsdecode(each) for table in spooled(path) for each in table["path"].to_pylist())
            self._name((each, f"not scored: {pool.failure}") for each in paths)
        report()
        return failed, worth_retrying

    def _note(self, outcome: Outcome, status: Status) -> None:
        self.scored += outcome.candidates
        self._name(outcome.unread)
        status.counts = np.add(status.counts, outcome.counts).tolist()
        status.rejections = dict(sorted((Counter(status.rejections) + Counter(outcome.rejected)).items()))
        status.unread = len(self._reasons)

    def _gaps(self) -> Iterator[pa.Table]:
        for _, gaps, _ in cover(self.plan, self.holders()):
            gone = as_array(gaps["gone"])
            self._name((os.fsdecode(path), _GONE) for path in gaps["path"].filter(gone).to_pylist())
            yield gaps.filter(~gone).append_column("offset", [np.zeros(np.count_nonzero(~gone), np.int64)])

    def _name(self, faults: Iterable[Fault]) -> None:
        for _, (path, reason) in zip(range(MAX_NAMED_FAULTS - len(self._reasons)), faults, strict=False):
            self._reasons.setdefault(path, reason)

    def _blocks_stored(self) -> int:
        return len(list(self.job.folder.blocks.glob("*.block")))
