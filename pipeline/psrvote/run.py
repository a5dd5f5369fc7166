"""A run's results, for reading. They all come from its candidates.zarr."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from psrvote.arrays import Integers
from psrvote.candidate import Candidate
from psrvote.columns import as_array, in_rows_of, with_columns
from psrvote.errors import PsrvoteError, UsageError
from psrvote.images.panels import Images
from psrvote.inputs.files import Fault
from psrvote.inputs.scored import Kind, faults_in
from psrvote.job import HERE, Workers
from psrvote.nets.loading import NAMED, load_model
from psrvote.scores.facts import TEXTS
from psrvote.sifting import load_catalogue
from psrvote.sifting.memory import last_groups
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.stage import sift
from psrvote.store import finding, migration
from psrvote.store.candidates import Store
from psrvote.store.chunk import Chunk
from psrvote.store.counting import present_entries, uncounted_entries
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Plan, own_holders
from psrvote.store.record import CANDIDATES, Inputs, Tally, at_least
from psrvote.store.reduce import Reduction
from psrvote.store.reopening import reopen
from psrvote.store.voting import vote

if TYPE_CHECKING:
    import pandas as pd

_CHUNKS_AT_ONCE = 4
"""Rows that are neighbours in path order may lie in the chunks of many nights, so an export reads many together."""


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
        return tuple(self._chunk(rows) for rows in self._in_path_order(self.store.chunk_size(CANDIDATES)))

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
    def extras(self) -> dict[str, bool]:
        """The columns that came with the candidates, and whether each holds text."""
        return self.store.extras

    @property
    def has_images(self) -> bool:
        """Whether the image nets gave a second opinion."""
        return self._tally["images"] != "none"

    @property
    def inputs(self) -> Inputs:
        return self.store.record.inputs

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
        self.store.check_unrevised()
        if self.store.record.sifting and self.model == self.store.record.model:
            sifting = Sifting.stored_in(self.store)
        else:
            sifting = _sifted(RunFolder(self.path), self.store, self.model)
        self.store.check_unrevised()  # It may have been changed meanwhile.
        return sifting

    def table(self) -> list[tuple[int, int, float]]:
        """Rows of (N, candidates with at least N votes, their percentage), from unanimity down to 0."""
        return at_least(self.counts)

    def to_pandas(self, min_votes: int = 0, scores: bool = False, best: int | None = None) -> "pd.DataFrame":
        """The table that `psrvote export` writes."""
        from psrvote.show.export.table import as_data_frame

        return as_data_frame(self, min_votes, scores, best)

    def read(self, names: Iterable[str], rows: ArrayLike) -> pa.Table:
        """Some columns of some rows of the store, as this model sees them."""
        self.store.check_rows_in_place()
        return self._chunk(rows).read(names)

    def panels(self, row: int) -> Images | None:
        self.store.check_rows_in_place()
        return self._chunk([row]).panels()[0]

    def reopen(
        self, rows: ArrayLike, alive: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[int, Candidate | Exception]]:
        """Each row with its candidate as its file has it, or with why that cannot be had. They come in no set order."""
        self.store.check_rows_in_place()
        return reopen(self.store, np.asarray(rows, np.int64), alive)

    def rows_in_path_order(self) -> Integers:
        """The rows that count."""
        return np.concatenate([np.empty(0, np.int64), *(block.in_store() for block in self.blocks)])

    def rows_of(self, keys: Collection[str], workers: Workers = HERE) -> Iterator[tuple[str, int]]:
        """Those of some ids and paths that lead to a candidate of the table, each with its present row."""
        found = [(key, row) for key, rows in finding.rows_of(self.store, keys, workers).items() for row in rows]
        votes = self.read(["votes"], [row for _, row in found])[0].to_pylist()
        return (pair for pair, count in zip(found, votes, strict=True) if count >= 0)

    def candidates(self, names: Sequence[str], min_votes: int = 0, best: int | None = None) -> Iterator[pa.Table]:
        """These columns, `row` and those of sifting: in path order or, of only the `best` groups, in order of rank."""
        size = self.store.chunk_size(CANDIDATES)
        for rows in self._in_path_order(_CHUNKS_AT_ONCE * size) if best is None else [self.rows_of_the_best(best)]:
            rows = rows[self._chunk(rows).votes() >= min_votes]
            table = with_columns(self._chunk(rows).read(names), row=rows, **self.sifting.columns(rows))
            yield from in_rows_of(size, [table])
        self.store.check_unrevised()

    def rows_of_the_best(self, groups: int) -> Integers:
        """The members of the best so many groups that are not known pulsars, by rank, each group's best first."""
        sifting = self.sifting
        places = sifting.leaders_first(np.flatnonzero(sifting.in_best_groups(groups)))
        return sifting.array("row")[places[np.argsort(sifting.group_numbers[places], kind="stable")]]

    def with_extras(self, table: pa.Table) -> pa.Table:
        """Some rows of the sifting's table, with the beam and the other columns that came with them."""
        extras = self.read([*TEXTS, *self.extras], as_array(table["row"]))
        return with_columns(table, **dict(zip(extras.column_names, extras.columns, strict=True)))

    def entries(self) -> Iterator[pa.Table]:
        """The `path` of every file and member among the inputs, and the `row` of its candidate, or -1."""
        yield from present_entries(self.store, ["path"])
        self.store.check_unrevised()

    def rejected(self) -> Iterator[Fault]:
        """The path and reason of each rejected file."""
        for entries in uncounted_entries(self.store, Kind.REJECTED, ["path", "reason"]) if self.rejections else ():
            yield from faults_in(entries)

    @property
    def _tally(self) -> Tally:
        return self.store.record.tallies[self.model]

    def _chunk(self, rows: ArrayLike) -> Chunk:
        return Chunk(self.store, np.asarray(rows, np.int64), self.model)

    def _in_path_order(self, size: int) -> Iterator[Integers]:
        self.store.check_unrevised()
        counted = (page.select(["row"]).filter(page["counted"]) for page in present_entries(self.store))
        return (as_array(page["row"]) for page in in_rows_of(size, counted))


def open_run(path: str | os.PathLike[str], model: str | os.PathLike[str] | None = None) -> Run:
    """The latest command's table, or the votes of an earlier `model`: its folder or its fingerprint."""
    folder = RunFolder.open(path)
    stored = in_todays_format(folder)
    stores = list(map(Store.open, stored.stores()))
    if not stored.candidates.exists():
        stores.insert(0, _partial_store(stored))
    record = stores[0].record
    latest = Run(folder.path, stores[0], record.model, record.complete and not stored.plan.exists())
    if model is None:
        return latest

    known = sorted({fingerprint for store in stores for fingerprint in store.record.tallies})
    start = load_model(model).fingerprint if Path(model).is_dir() or model in NAMED else os.fspath(model)
    matches = [fingerprint for fingerprint in known if fingerprint.startswith(start)]
    if len(matches) != 1:
        raise UsageError(f"{path} has no table by the model {model}; it has {', '.join(known)}")
    if (earlier := matches[0]) == latest.model:
        return latest
    having = [store for store in stores if earlier in store.record.tallies]
    fullest = max(having, key=lambda store: sum(store.record.tallies[earlier]["counts"]))
    return replace(latest, store=fullest, model=earlier, complete=not fullest.record.unread)


def in_todays_format(folder: RunFolder, in_place: bool = True) -> RunFolder:
    """The folder that has a run's stores: its own, unless it is of an earlier format and cannot be changed."""
    if not migration.is_old(folder):
        return folder
    return migration.migrate(folder, partial(_with_sifting, folder), _temporary_folder, in_place)


def _with_sifting(folder: RunFolder, store: Store) -> Store:
    return _sifted(folder, store, store.record.model).add_to(store)


def _sifted(folder: RunFolder, store: Store, model: str) -> Sifting:
    catalogues = folder.kept_catalogues()
    return sift(store, model, load_catalogue(*catalogues) if catalogues else None, earlier=last_groups(folder))


def _partial_store(folder: RunFolder) -> Store:
    """A store of the blocks that a command finished before it could make its first."""
    if not (plan := Plan.read(folder)):
        raise PsrvoteError(f"{folder.path}: the run has no table; repeat its command to make one")
    work = _temporary_folder()
    store = Reduction(plan, folder, own_holders(folder), work, grow=False).store()
    return vote(store, folder.model(plan.model), HERE).save()


def _temporary_folder() -> Path:
    path = tempfile.mkdtemp(prefix="psrvote-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)
