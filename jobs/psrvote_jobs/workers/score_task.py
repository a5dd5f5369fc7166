"""The score task: from a batch of files to blocks. It may run twice, or die at any moment."""

import os
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Floats
from psrvote.columns import as_array, as_column, in_rows_of, with_columns
from psrvote.errors import UsageError
from psrvote.inputs.files import END, Fault, InputFile, files_in, is_archive_name
from psrvote.inputs.reading import Entry, entries_of
from psrvote.inputs.score_tables import table_rows
from psrvote.inputs.scored import Kind, Scored
from psrvote.inputs.scoring import Scorer
from psrvote.inputs.tables import is_table_name
from psrvote.kernels.products import LANES
from psrvote.nets import Model, Votes
from psrvote.scores import get_score_set
from psrvote.store.block import Block
from psrvote.store.folder import RunFolder
from psrvote.store.record import ScoreColumns
from psrvote.store.spool import spooled
from psrvote.store.variables import of_model
from psrvote.store.voting import model_in
from psrvote_jobs.workers.watch import Watch, watching

MAX_NAMED_FAULTS = 10_000


@dataclass
class Receipt:
    """What a task has stored, and what it could not read."""

    counts: list[int]
    """How many candidates got no vote, one vote, and so on."""

    candidates: int = 0
    blocks: int = 0
    rejected: list[str] = field(default_factory=list)
    """The cause of each."""

    unread: list[Fault] = field(default_factory=list)

    worth_retrying: bool = False
    """Whether any of those met a fault of the machine."""


@dataclass(frozen=True)
class ScoreTask:
    folder: RunFolder
    model: str
    scores: ScoreColumns
    all_panels: bool
    stall_s: float
    block_size: int

    careful: bool = False
    """Whether to take one entry at a time and leave a trail, which shows where the task was if its worker dies."""

    fatal: frozenset[str] = frozenset()
    """The paths at which workers have died twice. They are not touched again."""

    def __call__(self, batch: Path) -> Receipt:
        files, model = pa.concat_tables(spooled(batch)), model_in(self.folder.model(self.model))
        receipt = Receipt([0] * (model.size + 1))
        from_table = is_table_name(os.fsdecode(files["path"][0].as_py()))
        with watching(batch.name, self.stall_s) as watch:
            numbered = enumerate(files_in(files))
            blocks = self._tables(numbered, model, watch) if from_table else self._files(numbered, model, watch, batch)
            for scored, following in blocks:
                watch.rest()
                self._store(files, scored, following, model, from_table, receipt)
        return receipt

    def _files(
        self, files: Iterable[tuple[int, InputFile]], model: Model, watch: Watch, batch: Path
    ) -> Iterator[tuple[Scored, int | None]]:
        """Each block's worth, with the number of the file that the next one begins in."""
        score_set = get_score_set(str(self.scores.score_set))
        if (score_set.version, list(score_set.columns)) != (self.scores.version, list(self.scores.names)):
            raise UsageError("a worker has other scores than the driver; was psrvote upgraded during the run?")
        is_unpacked = unpacked_of(batch).exists()
        entries = _unpacked(batch) if is_unpacked else self._entries(files, watch, trail_of(batch))
        on_scores = model if model.input == "scores" else None
        ahead = list(islice(entries, 1))  # A list, so that no name keeps a large entry alive once it is scored.
        while ahead:
            scorer = Scorer(score_set, on_scores, self.all_panels, watch.advance, 1 if self.careful else LANES)
            scored = scorer.score(chain(_emptying(ahead), islice(entries, self.block_size - 1)))
            ahead.extend(islice(entries, 1))
            yield scored, ahead[0].file if ahead else None

    def _entries(self, files: Iterable[tuple[int, InputFile]], watch: Watch, trail: Path) -> Iterator[Entry]:
        def alive(_: str) -> bool:
            watch.advance()
            return True

        if not self.careful:
            yield from entries_of(files, alive)
            return
        fatal = OSError("crashed or hung: it twice ended its worker, for want of memory or through a fault of ours")
        for number, file in files:
            trail.write_bytes(os.fsencode(f"{file.start} {file.path}"))
            if file.path in self.fatal:
                yield Entry(file.path, fatal, number, file.start)
                continue
            for entry in entries_of([(number, file)], alive):
                if is_archive_name(file.path):
                    trail.write_bytes(os.fsencode(f"{entry.position} {entry.path}"))
                yield entry._replace(content=fatal) if entry.path in self.fatal else entry
                if is_archive_name(file.path):
                    trail.write_bytes(os.fsencode(f"{entry.position + 1} {file.path}"))
            del entry  # It may be large, and the next is about to be read.
        trail.unlink()

    def _tables(
        self, files: Iterable[tuple[int, InputFile]], model: Model, watch: Watch
    ) -> Iterator[tuple[Scored, int | None]]:
        def rows() -> Iterator[pa.Table]:
            for number, file in files:
                for scored in table_rows(number, file, model, len(self.scores.names)):
                    watch.advance(len(scored.table))
                    yield scored.table

        for block, following in pairwise(chain(in_rows_of(self.block_size, rows()), [None])):
            yield Scored(block), following and following["file"][0].as_py()

    def _store(
        self, files: pa.Table, scored: Scored, following: int | None, model: Model, from_table: bool, receipt: Receipt
    ) -> None:
        """Let the nets vote, and write a block. What could not be read is left out, and so stays a gap."""
        kinds = as_array(scored.table["kind"])
        is_candidate, was_read = kinds == Kind.CANDIDATE, kinds < Kind.UNREAD
        outputs = np.full((len(kinds), model.size), np.nan, np.float32)
        if "outputs" in scored.table.column_names:  # They have voted already, to choose whose panels to keep.
            outputs[is_candidate] = as_array(scored.candidates["outputs"])
            scored = Scored(scored.table.drop_columns("outputs"))
        elif is_candidate.any():
            outputs[is_candidate] = model.outputs(scored.scores if model.input == "scores" else scored.panels)
        votes = Votes.count(outputs[is_candidate]).votes
        receipt.counts = (receipt.counts + np.bincount(votes, minlength=model.size + 1)).tolist()
        if was_read.any():
            scores = as_array(scored.table["scores"]).astype(np.float32, copy=False)
            entries = with_columns(scored.table, scores=as_column(scores), from_table=from_table, stand_in=from_table)
            entries = entries.append_column(of_model("outputs", self.model), as_column(outputs))
            pieces = with_columns(_pieces(files, entries, was_read, following), score_count=_score_count(scores))
            Block.write(
                self.folder.blocks, pieces, entries if was_read.all() else entries.filter(was_read), self.scores
            )
        receipt.blocks += 1
        receipt.candidates += int(is_candidate.sum())
        receipt.rejected += [reason.partition(":")[0] for _, reason in scored.rejected]
        receipt.unread += scored.unread[: MAX_NAMED_FAULTS - len(receipt.unread)]
        receipt.worth_retrying |= bool((kinds == Kind.UNREAD).any())


def _score_count(scores: Floats) -> int:
    """How many scores every row has. A table lacks those that its set has gained since it was written."""
    if not np.isnan(scores[:, -1]).any():
        return scores.shape[1]
    return int(np.count_nonzero(~np.isnan(scores).any(axis=0)))


def _pieces(files: pa.Table, entries: pa.Table, was_read: Flags, following: int | None) -> pa.Table:
    """A piece for each run of consecutive entries that were read. `following` is the file of the next block's first."""
    file, position = as_array(entries["file"]), as_array(entries["position"])
    ends_its_file = np.diff(file, append=-1 if following is None else following) != 0
    file, position, ends_its_file = file[was_read], position[was_read], ends_its_file[was_read]
    firsts = np.flatnonzero((np.diff(file, prepend=-1) != 0) | (np.diff(position, prepend=-1) != 1))
    lasts = np.append(firsts[1:], len(file)) - 1
    pieces = files.take(file[firsts])
    stop = np.where(ends_its_file[lasts] & (as_array(pieces["stop"]) == END), END, position[lasts] + 1)
    return with_columns(pieces, start=position[firsts], stop=stop, entries=lasts - firsts + 1)


def trail_of(batch: Path) -> Path:
    """The file that holds the position and the path of the entry in hand."""
    return batch.with_suffix(".trail")


def unpacked_of(batch: Path) -> Path:
    """The file that holds a batch's entries, if the driver has read them already."""
    return batch.with_suffix(".entries")


def _unpacked(batch: Path) -> Iterator[Entry]:
    with unpacked_of(batch).open("rb") as file:
        unpacked_of(batch).unlink()
        while file.peek(1):
            yield pickle.load(file)


def _emptying(entries: list[Entry]) -> Iterator[Entry]:
    while entries:
        yield entries.pop()
