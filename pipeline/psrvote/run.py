"""A run's results, for reading. They all come from its candidates.zarr."""

import atexit
import fcntl
import logging
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.columns import as_array, with_columns
from psrvote.errors import PsrvoteError, UsageError
from psrvote.formats.ids import lasting_id
from psrvote.images.panels import Images
from psrvote.inputs.files import Fault
from psrvote.inputs.scored import Kind, faults_in
from psrvote.nets.loading import NAMED, load_model
from psrvote.scores.facts import TEXTS
from psrvote.sifting import load_catalogue
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.stage import sift
from psrvote.store.candidates import Store
from psrvote.store.chunk import Chunk, chunks_of
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Plan, own_holders
from psrvote.store.record import CANDIDATES, ENTRIES, Tally, at_least
from psrvote.store.reduce import Map, Reduction, here, uncounted_entries
from psrvote.store.voting import vote

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """One model's table over a run's candidates."""

    path: Path
    store: Store = field(repr=False)

    model: str
    """The fingerprint."""

    complete: bool
    """Whether every candidate of the inputs is counted or rejected, and the latest command has ended."""

    @cached_property
    def blocks(self) -> tuple[Chunk, ...]:
        """The candidates in path order, some tens of thousands at a time."""
        return chunks_of(self.store, self.model)

    @property
    def counts(self) -> list[int]:
        """How many candidates got no vote, one vote, and so on."""
        return self._tally["counts"]

    @property
    def nets(self) -> int:
        return len(self.counts) - 1

    @property
    def shortlist_votes(self) -> int:
        """The fewest votes that put a candidate on the shortlist."""
        return self._tally["shortlist_votes"]

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the scores."""
        return tuple(self.store.scores.names)

    @property
    def has_images(self) -> bool:
        """Whether the image nets gave a second opinion."""
        return self._tally["images"] != "none"

    @property
    def rejections(self) -> dict[str, int]:
        """How many files were rejected, by cause."""
        return self.store.record.rejections

    @property
    def passed_over(self) -> dict[str, int]:
        """How many files and members of archives were no candidates, by ending."""
        return self.store.record.passed_over

    @property
    def copies(self) -> int:
        return self.store.record.copies

    @property
    def timings(self) -> dict[str, float]:
        """Seconds for each stage of the latest command."""
        return self.store.record.timings

    @property
    def provenance(self) -> dict[str, str]:
        """The command, inputs, model, config and versions that made the table."""
        return self._tally["provenance"]

    @cached_property
    def sifting(self) -> Sifting:
        """Known pulsars and groups. Only the latest model's are stored, so any other's are found anew."""
        if self.store.record.sifting and self.model == self.store.record.model:
            return Sifting.stored_in(self.store)
        catalogues = RunFolder(self.path).kept_catalogues()
        return sift(self.blocks, self.shortlist_votes, load_catalogue(*catalogues) if catalogues else None)

    def table(self) -> list[tuple[int, int, float]]:
        """Rows of (N, candidates with at least N votes, their percentage), from unanimity down to 0."""
        return at_least(self.counts)

    def to_pandas(self, min_votes: int = 0, scores: bool = False) -> "pd.DataFrame":
        """The table that `psrvote export` writes."""
        from psrvote.show.export.table import as_data_frame

        return as_data_frame(self, min_votes, scores)

    @property
    def extras(self) -> dict[str, bool]:
        """The columns that came with the candidates, and whether each holds text."""
        return self.store.extras

    def read(self, names, rows) -> pa.Table:
        """Some columns of some rows of the store, as this model sees them."""
        from psrvote.store.variables import PER_MODEL, of_model

        stored = [of_model(name, self.model) if name in PER_MODEL else name for name in names]
        return self.store.read(CANDIDATES, stored, np.asarray(rows, np.int64)).rename_columns(list(names))

    def entries(self) -> Iterator[pa.Table]:
        """The `path` of every file and member among the inputs, and the `row` of its candidate, or -1."""
        for number in range(self.store.record.chunks(ENTRIES)):
            yield self.store.read_chunk(ENTRIES, ["path", "row"], number)

    def reopen(self, rows, alive=lambda: None):
        """Each row once, in no set order, with its candidate as its file has it, or with why that cannot be had."""
        from psrvote.errors import Changed
        from psrvote.inputs import read_candidates
        from psrvote.inputs.files import is_there

        waiting = defaultdict(list)
        for row, stored in zip(rows, self.read(["path", "id", "file_period_s"], rows).to_pylist(), strict=True):
            waiting[os.fsdecode(stored["path"])].append((row, stored))
        for path, found in read_candidates(list(filter(is_there, waiting)), alive):
            for row, stored in waiting.pop(path, ()):
                same = isinstance(found, Exception) or (
                    found.id == stored["id"] if lasting_id(stored["id"]) else found.period_s == stored["file_period_s"]
                )
                yield row, found if same else Changed()
        for rows in waiting.values():
            yield from ((row, FileNotFoundError(2, "it is gone")) for row, _ in rows)

    def rows_of(self, keys: Collection[str], map: Map = here) -> Iterator[tuple[str, int]]:
        """Those of some ids and paths that are a candidate's, each with its row."""
        ids = [key for key in keys if lasting_id(key)]
        paths = [os.fsencode(key) for key in keys if not lasting_id(key)]
        for column, values in ("id", pa.array(ids, pa.string())), ("path", pa.array(paths, pa.binary())):
            yield from ((os.fsdecode(each[column]), each["row"]) for each in self.find(column, values, map).to_pylist())

    def candidates(self, names: Sequence[str], min_votes: int = 0) -> Iterator[pa.Table]:
        """These columns, `row` and those of sifting, in path order."""
        for chunk in self.blocks:
            if len(rows := np.flatnonzero(chunk.votes() >= min_votes)):
                table = chunk.read(names, None if len(rows) == len(chunk) else rows)
                yield with_columns(table, row=chunk.span.start + rows, **self.sifting.columns(chunk.span.start + rows))
        self.store.check_current()

    def with_extras(self, table: pa.Table) -> pa.Table:
        """Some rows of the sifting's table, with the beam and the other columns that came with them."""
        extras = self.store.read(CANDIDATES, [*TEXTS, *self.store.extras], as_array(table["row"]))
        return with_columns(table, **dict(zip(extras.column_names, extras.columns, strict=True)))

    def find(self, column: str, values: pa.Array, map: Map = here) -> pa.Table:
        """The `id`, `path`, `votes` and `row` of the candidates that have one of these ids or paths."""
        found = map("sift", partial(_find, column=column, values=values), self.blocks) if len(values) else ()
        return pa.concat_tables([_FOUND.empty_table(), *found])

    def locate(self, row: int) -> tuple[Chunk, list[int]]:
        """The block of a row of the store, and the row's number there."""
        self.store.check_current()
        number, within = divmod(row, self.store.record.tables[CANDIDATES]["chunk"])
        return self.blocks[number], [within]

    def panels(self, row: int) -> Images | None:
        chunk, within = self.locate(row)
        return chunk.panels(within)[0]

    def rejected(self) -> Iterator[Fault]:
        """The path and reason of each rejected file."""
        for entries in self.uncounted(Kind.REJECTED, ["path", "reason"]) if self.rejections else ():
            yield from faults_in(entries)

    def uncounted(self, kind: Kind, names: Iterable[str]) -> Iterator[pa.Table]:
        """Columns of the entries of one kind that are not in the table. Those of the kind CANDIDATE are copies."""
        for number in range(self.store.record.chunks(ENTRIES)):
            entries = uncounted_entries(self.store, number, ["kind", *names])
            yield entries.filter(as_array(entries["kind"]) == kind)

    @property
    def _tally(self) -> Tally:
        return self.store.record.tallies[self.model]


_FOUND = pa.schema({"id": pa.string(), "path": pa.binary(), "votes": pa.int8(), "row": pa.int64()})


def _find(chunk: Chunk, column: str, values: pa.Array) -> pa.Table:
    rows = np.flatnonzero(pc.is_in(chunk.read([column])[0], values))
    found = with_columns(chunk.read(_FOUND.names[:-1], rows), row=chunk.span.start + rows)
    return found.filter(as_array(found["votes"]) >= 0)


def open_run(path: str | os.PathLike[str], model: str | os.PathLike[str] | None = None) -> Run:
    """The latest command's table, or the votes of an earlier `model`: its folder or its fingerprint."""
    folder = RunFolder.open(path)
    stores = stores_of(folder)
    if not stores or stores[0].path.name != folder.candidates.name:
        stores = [*_partial_store(folder), *stores] if Plan.read(folder) or not stores else stores
    latest = Run(folder.path, stores[0], stores[0].record.model, stores[0].record.complete and not folder.plan.exists())
    if model is None:
        return latest
    known = sorted({each for store in stores for each in store.record.tallies})
    start = load_model(model).fingerprint if Path(model).is_dir() or model in NAMED else os.fspath(model)
    if len(matches := [each for each in known if each.startswith(start)]) != 1:
        raise UsageError(f"{path} has no table by the model {model}; it has {', '.join(known)}")
    if matches[0] == latest.model:
        return latest
    store = max(
        stores,
        key=lambda each: sum(each.record.tallies[matches[0]]["counts"]) if matches[0] in each.record.tallies else -1,
    )
    return replace(latest, store=store, model=matches[0], complete=not store.record.unread)


def stores_of(folder: RunFolder) -> list[Store]:
    """A run of format 1 is migrated first: in place, or in a temporary folder if it is not ours to change."""
    if folder.version() == 1:
        from psrvote.store.migration import migrate

        with ExitStack() as held:
            try:
                fcntl.lockf(held.enter_context(folder.lock.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                new = folder if os.access(folder.path, os.W_OK) else RunFolder(_temporary_folder())
            except OSError:
                new = RunFolder(_temporary_folder())
            if folder.version() == 1:
                migrate(folder, folder := new)
    return list(map(Store.open, folder.stores()))


def _partial_store(folder: RunFolder) -> list[Store]:
    """Of the blocks that a command finished before it could make its first store."""
    if not (plan := Plan.read(folder)):
        raise PsrvoteError(f"{folder.path}: the run has no table; repeat its command to make one")
    store = Reduction(plan, own_holders(folder), _temporary_folder()).store()
    return [vote(store, folder.model(plan.model), here).save()]


def _temporary_folder() -> Path:
    atexit.register(shutil.rmtree, path := tempfile.mkdtemp(prefix="psrvote-"), ignore_errors=True)
    return Path(path)
