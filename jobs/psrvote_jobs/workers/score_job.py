"""The score job: from a batch of sources to stored blocks of scores."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, compress, count, islice
from typing import Any

import numpy as np

from psrvote.errors import UsageError
from psrvote.inputs.score_tables import joined, table_blocks
from psrvote.inputs.scored import Rejection, Scored
from psrvote.inputs.scoring import Scorer
from psrvote.inputs.source import Fault, Source, explain
from psrvote.inputs.waiting import Patience
from psrvote.scores.facts import FACTS
from psrvote.store import objects
from psrvote.store.bits import are_among
from psrvote.store.plan import Batch, is_table
from psrvote.store.records import Receipt
from psrvote_jobs.workers.job import Job, Setting
from psrvote_jobs.workers.panel_job import fetch_panels, store_panels
from psrvote_jobs.workers.watch import Watch, watching

_TABLE_ROWS_AT_ONCE = 35_000


@dataclass(frozen=True)
class Scores:
    """What a batch has in the store."""

    blocks: dict[str, Receipt]
    unread: list[Fault] = field(default_factory=list)

    fresh: int = 0
    """How many of the rows were scored now."""


def receipts_of(setting: Setting, batch: Batch) -> dict[str, Receipt]:
    """A batch's blocks, up to its last or to the first that has no receipt."""
    blocks = {}
    for part in count():
        name = batch.block(part)
        if receipt := setting.place(name, "scores").receipt(_origin(setting, name)):
            blocks[name] = receipt
        if not receipt or receipt.last:
            break
    return blocks


def stored_scores(setting: Setting, batch: Batch) -> Scores | None:
    """Going by receipts alone, a batch's blocks if it needs no score job."""
    blocks = receipts_of(setting, batch)
    if any(receipt.last and not _lacking(batch, receipt) for receipt in blocks.values()):
        return Scores(blocks)
    return None


@dataclass(frozen=True)
class ScoreJob(Job):
    stage = "score"

    setting: Setting
    batch: Batch

    @property
    def subject(self) -> str:
        return self.batch.name

    def run(self) -> Scores:
        sources = dict(self.setting.plan.selected_sources(self.batch))
        with watching(self.subject, self.setting.stall_s, careful=self.failures > 0) as watch:
            scores = self._stream(sources[0], watch) if self.batch.block_size else self._one_block(sources, watch)
            if self.setting.model.input == "panels":
                wanted = {name: (receipt.checksum, np.arange(receipt.rows)) for name, receipt in scores.blocks.items()}
                fetch_panels(self.setting, sources, wanted, watch)
        return scores

    def _one_block(self, sources: dict[int, Source], watch: Watch) -> Scores:
        name = self.batch.name
        if receipt := self._intact(name):
            reason = "it could not be read; name the inputs again to have it tried again"
            return Scores({name: receipt}, [(sources[each].path, reason) for each in _lacking(self.batch, receipt)])
        if is_table(next(iter(sources.values()))):
            patience = Patience()
            tables = ((*each, self._table_blocks(*each, _TABLE_ROWS_AT_ONCE, patience)) for each in sources.items())
            scored = self._gather(tables, watch)
        else:
            scored = self._scorer(watch).score(watch.contents(sources.items()))
        watch.rest()
        missing = set(range(self.batch.sources)) - sources.keys() | {each.source for each in scored.failures}
        return Scores({name: self._store(name, scored, sorted(missing), last=True)}, scored.unread, len(scored.paths))

    def _gather(self, tables: Iterable[tuple[int, Source, Iterable[Scored | OSError]]], watch: Watch) -> Scored:
        parts, failures = [], []
        for number, source, blocks in tables:
            for part in blocks:
                if isinstance(part, OSError):
                    failures.append(Rejection(number, source.path, explain(part)))
                else:
                    parts.append(part)
                    watch.advance(_size(part))
        return replace(joined(parts, len(self.setting.columns)), failures=failures)

    def _stream(self, source: Source, watch: Watch) -> Scores:
        """Cut one archive or table into blocks. Each always has the same rows, so any can be remade alone."""
        blocks = receipts_of(self.setting, self.batch)
        if any(receipt.last for receipt in blocks.values()) and all(map(self._intact, blocks)):
            return Scores(blocks)
        pieces: Iterator[Any] = watch.contents([(0, source)])
        if table := is_table(source):
            pieces = self._table_blocks(0, source, self.batch.block_size, Patience())
        blocks, fresh = {}, 0
        ahead = list(islice(pieces, 1))  # Only the piece after a block tells whether that block is the last.
        while True:
            name = self.batch.block(len(blocks))
            share = chain(ahead, islice(pieces, 0 if table else self.batch.block_size - 1))
            if receipt := self._intact(name):
                deque(share, maxlen=0)
                watch.advance(receipt.rows)
                ahead = list(islice(pieces, 1))
            else:
                scored = self._gather([(0, source, share)], watch) if table else self._scorer(watch).score(share)
                if scored.failures:
                    return Scores(blocks, scored.unread, fresh)
                ahead = list(islice(pieces, 1))
                watch.rest()
                receipt = self._store(name, scored, [], last=not ahead)
                fresh += len(scored.paths)
            blocks[name] = receipt
            if receipt.last:
                return Scores(blocks, [], fresh)
            if not ahead:
                return Scores(blocks, [(source.path, "it could not be read to its end")], fresh)

    def _table_blocks(self, number: int, source: Source, rows: int, patience: Patience) -> Iterator[Scored | OSError]:
        return patience.stream(lambda: table_blocks(number, source, self.setting.model, rows))

    def _scorer(self, watch: Watch) -> Scorer:
        if self.setting.score_set is None:
            raise UsageError("the model was trained on a table's own columns, so it cannot vote on files")
        here = Setting.of(self.setting.folder, self.setting.model, self.setting.all_panels, self.setting.stall_s)
        if here.scores_key != self.setting.scores_key:
            raise UsageError("a worker has other scores than the driver; was psrvote upgraded during the run?")
        keep = self.setting.all_panels or self.setting.model
        return Scorer(self.setting.score_set, keep, watch.prepare, watch.advance)

    def _intact(self, name: str) -> Receipt | None:
        place = self.setting.place(name, "scores")
        receipt = place.receipt(_origin(self.setting, name))
        return receipt if receipt and objects.is_intact(place, receipt.checksum) else None

    def _store(self, name: str, scored: Scored, missing: list[int], last: bool) -> Receipt:
        arrays: dict[str, objects.Array] = {
            "scores": scored.scores.astype(np.float32, copy=False),
            "facts": scored.facts,
            "paths": objects.as_text(scored.paths),
            "sources": scored.sources,
            "rejected_sources": np.array([each.source for each in scored.rejections], np.int32),
            "rejected_paths": objects.as_text([each.path for each in scored.rejections]),
            "rejected_reasons": objects.as_text([each.reason.replace("\0", "") for each in scored.rejections]),
        }
        place = self.setting.place(name, "scores")
        checksum = objects.write(place, arrays, {"scores": self.setting.columns, "facts": FACTS})
        if len(scored.panel_rows):
            store_panels(self.setting.place(name, "panels"), checksum, scored.panel_rows, scored.panels)
        return place.sign(Receipt(_origin(self.setting, name), checksum, len(scored.paths), missing, last))


def _origin(setting: Setting, block: str) -> str:
    return f"block {block}, scores {setting.scores_key}"


def _lacking(batch: Batch, receipt: Receipt) -> list[int]:
    """The sources that are selected and yet missing."""
    return list(compress(receipt.missing, ~are_among(receipt.missing, batch.left_out)))


def _size(scored: Scored) -> int:
    return len(scored.paths) + len(scored.rejections)
