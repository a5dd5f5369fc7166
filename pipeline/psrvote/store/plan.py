"""The plan: the files that a command's table is of, and how much of them has been scored."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from psrvote.arrays import Integers
from psrvote.columns import with_columns
from psrvote.errors import Damaged
from psrvote.inputs.files import END, VERSION, Fault
from psrvote.store.block import Block
from psrvote.store.candidates import LOST, Page, Store
from psrvote.store.folder import RunFolder
from psrvote.store.pieces import FORGOTTEN, PIECES, Comparison, Holder, as_pages, as_pieces, compare, spooled
from psrvote.store.record import ScoreColumns, Tally, read_json, write_json

WANTED = pa.schema(map(PIECES.field, (*VERSION, "provisional", "gone")))

_WANTED = -1


@dataclass(frozen=True)
class Inputs:
    """What a command named, and what was noted while looking for its files."""

    named: list[str] = field(default_factory=list)

    tables: list[str] = field(default_factory=list)
    """The lists and tables that the run has ever read, which no export may overwrite."""

    lists: list[str] = field(default_factory=list)
    """Those of them that this command named, and that may say more of their files."""

    unlisted: list[Fault] = field(default_factory=list)
    same_folders: list[tuple[str, str]] = field(default_factory=list)
    passed_over: dict[str, int] = field(default_factory=dict)

    lost: list[Fault] = field(default_factory=list)
    """Damaged stores that took with them candidates whose files are gone."""

    @property
    def faults(self) -> list[Fault]:
        return [*self.lost, *self.unlisted]


@dataclass(frozen=True)
class Plan:
    inputs: Inputs
    scores: ScoreColumns

    needed: int
    """How many of the scores a candidate must have for the model to vote on it."""

    model: str
    tally: Tally

    files: Path
    """Where the wanted files are spooled."""

    job: str | None = None
    """The SLURM job that made it, which need not look for its inputs again when it is requeued."""

    @classmethod
    def read(cls, folder: RunFolder) -> "Plan | None":
        """That of a command that has not ended."""
        if not (fields := read_json(folder.plan, dict)) or not (files := folder.private / fields["files"]).exists():
            return None
        fields.update(inputs=Inputs(**fields["inputs"]), scores=ScoreColumns(*fields["scores"]), files=files)
        return cls(**fields)

    def save(self, folder: RunFolder) -> None:
        write_json(folder.plan, vars(self) | {"files": self.files.name})
        for earlier in set(folder.private.glob("plan-*.arrow")) - {self.files}:
            earlier.unlink()

    def remove(self, folder: RunFolder) -> None:
        folder.plan.unlink()
        self.files.unlink()

    def wanted(self) -> Iterator[pa.Table]:
        try:
            yield from spooled(self.files)
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise Damaged(self.files) from error


class Cover(NamedTuple):
    """How some consecutive wanted files are served by what is held."""

    pieces: pa.Table
    """Those that count, in order, with their `holder` and `first` entry there. A file with none has an empty one."""

    gaps: pa.Table
    """The pieces that have yet to be scored."""

    spare: pa.Table
    """The held pieces that do not count now, and that nothing has replaced."""


class Ledger(Protocol):
    """Whatever says which pieces of files it has, and with which scores."""

    @property
    def scores(self) -> ScoreColumns: ...

    def pages(self) -> Iterator[Page]: ...


def cover(plan: Plan, holders: Sequence[Ledger]) -> Iterator[Cover]:
    """Where several holders have a piece, the first one's is taken."""
    shared = np.array([*(each.scores.shared_with(plan.scores) for each in holders), 0])
    streams = [(_WANTED, as_pages(plan.wanted())), *enumerate(each.pages() for each in holders)]
    return (_cover(rows, shared[rows["holder"]], plan.needed) for rows in compare(streams))


def _cover(rows: Comparison, shared: Integers, needed: int) -> Cover:
    wanted, forgotten = rows["holder"] == _WANTED, rows["size"] == FORGOTTEN
    scores, gone = np.minimum(rows["scores"], shared), rows.in_version(wanted & rows["gone"])
    # What is gone cannot get the scores that its set has gained since, and keeps an earlier model's votes instead.
    usable = (scores >= np.where(gone, 1, needed)) & rows.in_version(wanted)
    usable &= ~rows["provisional"] | rows.in_version(wanted & rows["provisional"])
    chosen = rows.first_of_version(usable & (rows["start"] == 0) & (rows["stop"] == END))

    skipped, gaps = np.zeros(len(wanted), np.int64), list[tuple[int, int, int]]()
    in_parts = np.flatnonzero(usable & ~rows.in_version(chosen))
    starts, stops, provisional = rows["start"], rows["stop"], rows["provisional"]
    for parts in np.split(in_parts, np.flatnonzero(np.diff(rows.version[in_parts])) + 1) if len(in_parts) else ():
        # Release 0.1.0 numbered entries otherwise, so its pieces never join ours, nor can they be added to.
        parts, reached, holes = parts[provisional[parts] == provisional[parts[0]]], 0, []
        for part in parts.tolist():
            if stops[part] > reached and not (provisional[part] and starts[part] < reached):
                holes += [(part, reached, starts[part])] * bool(starts[part] > reached)
                chosen[part], skipped[part], reached = True, max(reached - starts[part], 0), stops[part]
        holes += [(parts[0], reached, END)] * bool(reached < END)
        gaps += [(parts[0], 0, END)] if holes and provisional[parts[0]] else holes

    empty = wanted & ~rows.in_version(chosen)
    whole = np.flatnonzero(empty & ~forgotten)
    gap = np.vstack([np.column_stack([whole, 0 * whole, 0 * whole + END]), np.array(gaps, np.int64).reshape(-1, 3)])
    gap = gap[np.argsort(gap[:, 0], kind="stable")]
    unfinished = np.isin(np.arange(len(wanted)), gap[:, 0])

    superseded = rows.in_version(wanted) & ~rows.in_version(unfinished)
    superseded |= rows.in_path(wanted & ~gone) & ~rows.in_path(unfinished)
    counting = with_columns(
        rows.table,
        start=starts + skipped,
        stop=np.where(wanted & forgotten, END, stops),
        first=rows["first"] + skipped,
        entries=np.maximum(rows["entries"] - skipped, 0),
        scores=scores,
        scored_ns=np.where(wanted & forgotten, time.time_ns(), rows["scored_ns"]),
        gone=gone,
    )
    return Cover(
        pieces=counting.filter(chosen | empty),
        gaps=as_pieces(counting.take(gap[:, 0]), start=gap[:, 1], stop=gap[:, 2]),
        spare=rows.table.filter(~wanted & ~chosen & ~superseded & (stops > 0) & (rows["scores"] != LOST)),
    )


def own_holders(folder: RunFolder) -> list[Holder]:
    """A run's stores and blocks. A store that has lost its record holds nothing."""
    stores = []
    for path in folder.stores():
        with suppress(Damaged):
            stores.append(Store.open(path))
    return [*stores, *Block.all_in(folder.blocks)]
