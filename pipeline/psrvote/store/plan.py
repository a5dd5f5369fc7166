"""The plan: which version of which files a command's table is of, and how much of that has been scored."""

import errno
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Integers
from psrvote.columns import with_columns
from psrvote.errors import Damaged
from psrvote.inputs.discovery import Discovery, parents_of
from psrvote.inputs.files import END, MISSING, NOT_A_FILE, UNREACHABLE, VERSION, Fault
from psrvote.store.block import Block
from psrvote.store.candidates import LOST, Page, Store
from psrvote.store.folder import RunFolder
from psrvote.store.pieces import FORGOTTEN, PIECES, Comparison, Holder, as_pages, as_pieces, compare, spooled
from psrvote.store.record import ScoreColumns, Tally, read_json, write_json

WANTED = pa.schema(map(PIECES.field, (*VERSION, "provisional", "gone")))

_FOUND, _ASKED = -1, -2


@dataclass(frozen=True)
class Inputs:
    """What a command named, and what was noted while looking for its files."""

    named: list[str] = field(default_factory=list)

    tables: list[str] = field(default_factory=list)
    """The lists and tables that the run has ever read, which no export may overwrite."""

    unlisted: list[Fault] = field(default_factory=list)
    same_folders: list[tuple[str, str]] = field(default_factory=list)
    passed_over: dict[str, int] = field(default_factory=dict)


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


class Choice:
    """Which files count: those that are found, those of the runs that are named, and those that stay though gone."""

    def __init__(self, discovery: Discovery, forget_missing: bool) -> None:
        self.counts: Counter[str] = Counter()

        self.remembered: set[str] = set()
        """Those of the named folders under which stored files are gone."""

        self._discovery = discovery
        self._forget = forget_missing
        self._folder_above = lru_cache(1024)(self._folder_above)  # type: ignore[method-assign]

    def wanted(
        self, found: Iterable[pa.Table], asked: Iterable[Iterator[Page]], holders: Sequence[Holder]
    ) -> Iterator[pa.Table]:
        """The counts are final once this is exhausted."""
        streams = [(_FOUND, as_pages(found)), *((_ASKED, pages) for pages in asked)]
        return map(self._choose, compare([*streams, *enumerate(each.pages() for each in holders)]))

    def _choose(self, rows: Comparison) -> pa.Table:
        size, found, asked = rows["size"], rows["holder"] == _FOUND, rows["holder"] == _ASKED
        present = found & (size >= NOT_A_FILE)
        stored = (rows["holder"] >= 0) & ((rows["stop"] > 0) | rows["gone"])

        unseen = stored & ~rows.in_path(present | asked)
        newest = np.zeros(rows.path[-1] + 1, np.int64)
        np.maximum.at(newest, rows.path[unseen], rows["scored_ns"][unseen])
        unseen = rows.first_of_version(unseen & (rows["scored_ns"] == newest[rows.path]))
        named, hidden = self._place(rows, unseen)
        stays = unseen & (named | rows.in_path(found))
        forgotten = stays & ~hidden & ~rows.in_path(found & (size == UNREACHABLE)) & self._forget
        remembered = rows.in_path(stored & (size != FORGOTTEN))

        kept = rows.first_of_version(asked | stays | (found & ~((size == MISSING) & rows.in_path(stored))))
        self.counts.update(
            new=rows.count_paths((present | asked) & ~remembered),
            changed=rows.count_paths(present & remembered & ~rows.in_version(stored)),
            found=rows.count_paths(found | asked),
            gone=rows.count_paths(stays & ~forgotten & (size != FORGOTTEN)),
            forgotten=rows.count_paths(forgotten & (size != FORGOTTEN)),
            left_out=rows.count_paths(unseen & ~stays & (size != FORGOTTEN)),
        )
        table = with_columns(
            rows.table,
            size=np.where(forgotten, FORGOTTEN, size),
            provisional=rows.in_version(rows["provisional"]) & ~rows.in_version(present),
            gone=(stays | rows["gone"]) & ~rows.in_version(present) & ~forgotten & (size != FORGOTTEN),
        )
        return table.select(WANTED.names).filter(kept)

    def _place(self, rows: Comparison, unseen: Flags) -> tuple[Flags, Flags]:
        """Whether each lies under a named folder, and whether under one that may still hold it."""
        places = np.zeros((len(unseen), 2), bool)
        if unseen.any():
            paths = rows.table["path"].filter(unseen).to_pylist()
            places[unseen] = [self._folder_above(path.rpartition(b"/")[0]) for path in paths]
        return places[:, 0], places[:, 1]

    def _folder_above(self, folder: bytes) -> tuple[bool, bool]:
        above, unlisted = [path := os.fsdecode(folder) or "/", *parents_of(path)], self._discovery.unlisted
        self.remembered.update(unlisted.keys() & above)
        hidden = any(unlisted[each].errno != errno.ENOENT for each in unlisted.keys() & above)
        return not self._discovery.folders.isdisjoint(above), hidden


class Cover(NamedTuple):
    """How some consecutive wanted files are served by what is held."""

    pieces: pa.Table
    """Those that count, in order, with their `holder` and `first` entry there. A file with none has an empty one."""

    gaps: pa.Table
    """The pieces that have yet to be scored."""

    spare: pa.Table
    """The held pieces that do not count now, and that nothing has replaced."""


def cover(plan: Plan, holders: Sequence[Holder]) -> Iterator[Cover]:
    """Where several holders have a piece, the first one's is taken."""
    shared = np.array([*(each.scores.shared_with(plan.scores) for each in holders), 0])
    streams = [(_FOUND, as_pages(plan.wanted())), *enumerate(each.pages() for each in holders)]
    return (_cover(rows, shared[rows["holder"]], plan.needed) for rows in compare(streams))


def _cover(rows: Comparison, shared: Integers, needed: int) -> Cover:
    wanted, forgotten = rows["holder"] == _FOUND, rows["size"] == FORGOTTEN
    scores, gone = np.minimum(rows["scores"], shared), rows.in_version(wanted & rows["gone"])
    usable = (scores >= needed) & rows.in_version(wanted)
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
        if not gone[parts[0]]:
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
