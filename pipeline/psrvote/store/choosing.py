"""Which files a command's table is of: those found, those of the runs named, and those that stay though gone."""

import errno
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from psrvote.columns import with_columns
from psrvote.inputs.discovery import Discovery, parents_of
from psrvote.inputs.files import UNREACHABLE, is_gone
from psrvote.store import ledger
from psrvote.store.block import Block
from psrvote.store.database import Database, database
from psrvote.store.plan import PLANNED_SCHEMA, Holder
from psrvote.store.spool import spool
from psrvote.store.variables import VERSION_SCHEMA, State, are_counted

_HELD_SCHEMA = PLANNED_SCHEMA.append(pa.field("in_block", pa.bool_()))

_LISTING_PER_QUERY = 5
"""Asking which files are new takes a while in a large run, so listing goes on for this many times as long."""


class _Place(NamedTuple):
    """What is known of a folder that holds remembered files."""

    path: bytes

    walked: bool
    """Under this very path, so that a file which was not found there is gone."""

    named: bool
    """Under any spelling of its path."""

    hidden: bool
    """It could not be listed, and may still hold its files."""


@dataclass
class Choice:
    discovery: Discovery
    forget_missing: bool

    needed: int = 1
    """How many scores a candidate must have for the model to vote on it."""

    repeats_an_input: bool = False
    """Whether the last command named some of these inputs. A list or a shell pattern omits what has gone to tape."""

    on_new: Callable[[pa.Table], None] | None = None
    """Hears of the files that the run has never had, while they are being found."""

    counts: Counter[str] = field(default_factory=Counter, init=False)
    """How many files were found, and how many are new, changed, gone, forgotten and left out."""

    remembered_folders: set[str] = field(default_factory=set, init=False)
    """Those of the folders that could not be listed under which the run remembers files."""

    def write(
        self, path: Path, listed: Iterable[pa.Table], merged: Iterable[pa.Table], holders: Sequence[Holder]
    ) -> None:
        """Spool the plan's files. `merged` are those of the runs that are named, and `holders` the run's own."""
        with database(path.parent) as db:
            held = (with_columns(page, in_block=isinstance(own, Block)) for own in holders for page in own.pieces())
            db.load("held", _HELD_SCHEMA, held)
            db.keep("remembered", ledger.remembered_files())
            db.drop("held")
            db.load("listed", VERSION_SCHEMA, self._telling_of_new(db, listed) if self.on_new else listed)
            db.keep("found", ledger.found_files())
            db.load("merged", PLANNED_SCHEMA, merged)
            db.load("of_runs", PLANNED_SCHEMA, map(self._judge_merged, db.pages(ledger.merged_files())))
            db.keep("named", ledger.named_files())
            db.load("unnamed", PLANNED_SCHEMA, map(self._judge_unnamed, db.pages(ledger.unnamed_files())))
            self._count(db)
            planned = (
                page.select(PLANNED_SCHEMA.names).cast(PLANNED_SCHEMA) for page in db.pages(ledger.planned_files())
            )
            spool(path, planned, PLANNED_SCHEMA)

    def _telling_of_new(self, db: Database, listed: Iterable[pa.Table]) -> Iterator[pa.Table]:
        assert self.on_new
        lately, due = [], 0.0
        for page in listed:
            yield page
            lately.append(page)
            if (began := time.monotonic()) >= due:
                db.load("lately", VERSION_SCHEMA, lately)
                new = db.table(ledger.new_files("lately") + "ORDER BY path")
                lately, due = [], began + _LISTING_PER_QUERY * (time.monotonic() - began)
                self.on_new(new)

    def _judge_merged(self, files: pa.Table) -> pa.Table:
        """A named run's files are looked at only where the outcome depends on them."""
        states = files["state"].to_pylist()
        paths, score_counts = files["path"].to_pylist(), files["score_count"].to_pylist()
        for row, (path, score_count) in enumerate(zip(paths, score_counts, strict=True)):
            matters = self.forget_missing or 0 < score_count < self.needed
            if matters and states[row] != State.FORGOTTEN and is_gone(path):
                states[row] = self._missing(may_be_there=False)
        return with_columns(files, state=pa.array(states, pa.int8()))

    def _judge_unnamed(self, files: pa.Table) -> pa.Table:
        states, place = [], None
        columns = files.select(["path", "state", "listed_size", "is_replaced"]).to_pydict().values()
        for path, state, listed_size, is_replaced in zip(*columns, strict=True):
            folder = path.rpartition(b"/")[0]
            if place is None or place.path != folder:
                place = self._place(folder)
            states.append(State.REPLACED if is_replaced else self._state_of(path, state, listed_size, place))
        return with_columns(files, state=pa.array(states, pa.int8()))

    def _state_of(self, path: bytes, before: int, listed_size: int | None, place: _Place) -> State:
        """How a file stands that the run remembers, and that this command has not come across."""
        if before == State.FORGOTTEN:
            return State.FORGOTTEN
        may_be_there = place.hidden or listed_size == UNREACHABLE
        # The command looked for it: in its folder, or since a list names it.
        if place.walked or listed_size is not None:
            return self._missing(may_be_there)
        # The command would have named it, were it there: by a link to its folder, or as the last command did.
        if (place.named or (self.repeats_an_input and are_counted(before))) and is_gone(path):
            return self._missing(may_be_there)
        self.counts["left_out"] += 1
        return State.LEFT_OUT

    def _missing(self, may_be_there: bool) -> State:
        if self.forget_missing and not may_be_there:
            self.counts["forgotten"] += 1
            return State.FORGOTTEN
        self.counts["gone"] += 1
        return State.GONE

    def _place(self, folder: bytes) -> _Place:
        path, discovery = os.fsdecode(folder) or "/", self.discovery
        above, real = {path, *parents_of(path)}, os.path.realpath(path)
        unlisted = discovery.unlisted.keys() & above
        self.remembered_folders |= unlisted
        return _Place(
            folder,
            walked=bool(discovery.folders & above) and not discovery.same_folders.keys() & above,
            named=bool(discovery.folders & above or self._real_folders & {real, *parents_of(real)}),
            hidden=any(discovery.unlisted[name].errno != errno.ENOENT for name in unlisted),
        )

    @cached_property
    def _real_folders(self) -> set[str]:
        return set(map(os.path.realpath, self.discovery.folders))

    def _count(self, db: Database) -> None:
        db.keep("new", ledger.new_files(f"(FROM named WHERE {ledger.COUNTS} AND (score_count <= 0 OR NOT found))"))
        self.counts["found"] = db.count("FROM listed") + db.count("FROM of_runs")
        self.counts["new"] = db.count("FROM new")
        self.counts["changed"] = db.count(ledger.changed_files())
