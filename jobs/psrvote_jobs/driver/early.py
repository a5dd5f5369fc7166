"""In a large survey, workers score the first blocks while planning goes on, and idle ones help with it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from psrvote.columns import conformed, with_columns
from psrvote.inputs.files import END, FILE_SCHEMA
from psrvote.store.record import ScoreColumns
from psrvote.store.spool import spooled
from psrvote_jobs.driver.batches import HOLDS_MANY, Batch, as_batch
from psrvote_jobs.driver.pool import Pool
from psrvote_jobs.workers.score_task import ScoreTask

_PATIENCE_S = 3.0
"""A plan that is made in less time is waited for, so that its blocks can be evened out."""

_HELPERS = 16


@dataclass
class EarlyStart:
    """It counts as a holder of the files that it has sent to be scored, so that they are no gaps."""

    task: ScoreTask
    work: Path
    start_pool: Callable[[], Pool]
    pool: Pool | None = field(default=None, init=False)
    batches: list[Batch] = field(default_factory=list, init=False)
    _held: pa.Table = field(default_factory=FILE_SCHEMA.empty_table, init=False)
    _began: float = field(default_factory=time.monotonic, init=False)

    def take(self, new: pa.Table) -> None:
        """Send new files to be scored. Archives and tables wait for the plan, since they have to be weighed."""
        loose = new.filter(pc.invert(pc.match_substring_regex(new["path"], HOLDS_MANY)))
        self._held = pa.concat_tables([self._held, conformed(with_columns(loose, stop=END), FILE_SCHEMA)])
        if not self.pool and time.monotonic() - self._began < _PATIENCE_S:
            return
        self.pool, size = self.pool or self.start_pool(), self.task.block_size
        while len(self._held) >= size:
            self.batches.append(as_batch(with_columns(self._held[:size], weight=1), size, self.work))
            self.pool.start("score", self.task, self.batches[-1].path)
            self._held = self._held[size:]
        self.pool.tend(_HELPERS)

    def help(self, call: Callable[[], Any]) -> Callable[[], Any] | None:
        return self.pool.if_idle("plan", call) if self.pool else None

    @property
    def scores(self) -> ScoreColumns:
        return self.task.scores

    def pieces(self) -> Iterator[pa.Table]:
        for batch in self.batches:
            for files in spooled(batch.path):
                yield with_columns(files, score_count=len(self.scores.names), outdated=False)
