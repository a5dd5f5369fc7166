"""The score and vote stages, which overlap: each block is voted on as soon as it is scored."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain

from distributed import KilledWorker

from psrvote.inputs.discovery import MAX_NAMED_FAULTS
from psrvote.inputs.source import Fault
from psrvote.store import Damaged
from psrvote.store.files import write_record
from psrvote.store.plan import Batch, Selection
from psrvote.store.records import Entry, add_counts, add_rejections
from psrvote_jobs.console import counted, say
from psrvote_jobs.driver.planning import split
from psrvote_jobs.driver.pool import Pool
from psrvote_jobs.status import Status
from psrvote_jobs.workers.job import Setting
from psrvote_jobs.workers.score_job import ScoreJob, Scores, receipts_of, stored_scores
from psrvote_jobs.workers.vote_job import VoteJob

_CHECKPOINT_S = 30


@dataclass
class Voting:
    """Holds counts, never candidates."""

    setting: Setting
    selection: Selection
    status: Status

    entries: dict[str, Entry] = field(default_factory=dict)

    unread: dict[str, list[Fault]] = field(default_factory=dict)
    """By batch, the first of the files that could not be read."""

    def __post_init__(self) -> None:
        self._scored: dict[str, Scores] = {}
        self._unread_counts: dict[str, int] = {}
        self._blocks_at_loss: dict[str, int] = {}
        self._damaged: dict[str, Batch] = {}
        self._fresh = 0
        self._began: float | None = None
        self.status.counts = add_counts([], self.setting.model.size)

    def run(self, pool: Pool, checkpoint: Callable[[], None]) -> None:
        for batch in self.selection.batches:
            if scores := stored_scores(self.setting, batch):
                self._vote(pool, batch, scores)
            else:
                pool.submit(ScoreJob(self.setting, batch))
        self._finish(pool, checkpoint, mending=False)
        # The vote jobs have checked the blocks that were taken on their receipts' word.
        for batch in self._damaged.values():
            say(f"What is stored of {batch.name} is damaged or not enough, so its files are read again")
            pool.submit(ScoreJob(self.setting, batch))
        self._finish(pool, checkpoint, mending=True)
        self._report(pool)
        stored = max(sum(self.status.counts) - self._fresh, 0)
        say(f"Scored {counted(self._fresh, 'candidate')}; {stored:,} were stored already")

    @property
    def unread_files(self) -> list[Fault]:
        return sorted((path, reason) for path, reason in chain(self.selection.unread, *self.unread.values()))

    def _finish(self, pool: Pool, checkpoint: Callable[[], None], mending: bool) -> None:
        began = saved = time.monotonic()
        for job, result in pool.outcomes(lambda: self._report(pool)):
            match job, result:
                case ScoreJob(), Scores():
                    self._fresh += result.fresh
                    self._vote(pool, job.batch, result)
                case ScoreJob(), KilledWorker():
                    self._recover(pool, job, result)
                case VoteJob(), Entry():
                    self.entries[result.name] = result
                    self.status.counts = add_counts([self.status.counts, result.counts], len(result.counts) - 1)
                    self.status.rejections = add_rejections([self.status.rejections, result.rejections])
                case VoteJob(), Damaged() if not mending:
                    self._damaged[job.batch.name] = job.batch
                case _:
                    pool.retry(job, result)
            # Often at first, so that a short run has something to show too.
            if time.monotonic() - saved > min((saved - began) / 2, _CHECKPOINT_S):
                self._report(pool)
                checkpoint()
                saved = time.monotonic()

    def _vote(self, pool: Pool, batch: Batch, scores: Scores) -> None:
        room = MAX_NAMED_FAULTS - sum(map(len, self.unread.values()))
        if scores.unread:
            self.unread[batch.name] = scores.unread[: max(room, 0)]
            self._unread_counts[batch.name] = len(scores.unread)
        self._scored[batch.name] = Scores(scores.blocks)
        for name, receipt in scores.blocks.items():
            if name not in self.entries:
                pool.submit(VoteJob(self.setting, batch, name, receipt))

    def _recover(self, pool: Pool, job: ScoreJob, loss: KilledWorker) -> None:
        """A careful try cannot be killed by a file. If it too loses its worker, the batch may be too long."""
        batch = job.batch
        pool.progress.pop(batch.name, None)
        if (blocks := len(receipts_of(self.setting, batch))) > self._blocks_at_loss.get(batch.name, 0):
            self._blocks_at_loss[batch.name] = blocks
            pool.retry(replace(job, failures=0), loss)
        elif 1 <= job.failures <= 3 and batch.selected > 1 and not blocks:
            say(f"The score job for {batch.name} lost its worker again, and is cut into smaller ones")
            self.selection, pieces = split(self.setting, self.selection, batch)
            write_record(self.setting.folder.selection, self.selection)
            for piece in pieces:
                pool.submit(ScoreJob(self.setting, piece, failures=job.failures + 1))
        else:
            pool.retry(job, loss)

    def _report(self, pool: Pool) -> tuple[int, int, str]:
        status = self.status
        blocks = total = done = reading = 0
        for batch in self.selection.batches:
            if scores := self._scored.get(batch.name):
                blocks += len(scores.blocks)
                for name, receipt in scores.blocks.items():
                    entry = self.entries.get(name)
                    size = sum(entry.counts) + sum(entry.rejections.values()) if entry else receipt.rows
                    total += size
                    # A block that needed scoring is as good as done, for voting takes a hundredth of that.
                    done += size if entry or batch.name in pool.progress else 0
            else:
                progress = pool.progress.get(batch.name, 0)
                blocks += batch.blocks
                total += max(batch.candidates * batch.selected // batch.sources, progress)
                reading += progress
        status.blocks, status.blocks_done = blocks, len(self.entries)
        status.candidates, status.candidates_done = total, done + reading
        status.unread = self.selection.unread_count + sum(self._unread_counts.values())
        if self._began is None and status.workers:
            self._began = time.monotonic()
        if self._began and (elapsed := time.monotonic() - self._began) > 0:
            scoring = self._fresh or len(self._scored) < len(self.selection.batches)
            status.rate = (self._fresh + reading if scoring else done) / elapsed
        return status.candidates_done, total, status.progress()
