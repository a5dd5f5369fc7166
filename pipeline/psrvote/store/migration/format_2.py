"""Format 2, as release 0.2.0 left it.

Its stores were in path order, and held only the files of the last command. The rest waited in blocks, which were zips
of Arrow columns. What a user's table said was written over what the file had said.
"""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array, as_column, with_columns
from psrvote.errors import Damaged, PsrvoteError
from psrvote.formats.ids import PATTERN
from psrvote.inputs.discovery import parents_of
from psrvote.inputs.lists import file_table
from psrvote.inputs.scored import Kind
from psrvote.inputs.tables import is_table_name
from psrvote.scores.facts import FACTS
from psrvote.store.block import Block
from psrvote.store.candidates import Store
from psrvote.store.chunk_files import read_checked
from psrvote.store.descriptions import ByCommand, describe
from psrvote.store.folder import RunFolder
from psrvote.store.migration.old_run import OldCommand, OldRun
from psrvote.store.record import CANDIDATES, ENTRIES, FILES, Inputs, Record, ScoreColumns, read_json, record_fields
from psrvote.store.spool import deserialised, spooled
from psrvote.store.variables import LOST, State

_FORGOTTEN_SIZE = -4
_BLOCK = 65_536


def read_run(folder: RunFolder, new: RunFolder) -> OldRun:
    """A store whose ledger is damaged stays where it is, and the next command reports it."""
    commands, blocks, stores = [], list[Block](), []
    with suppress(OSError):  # A command was killed between two renamings.
        if not folder.candidates.exists():
            folder.next_candidates.rename(folder.candidates)
    for path in reversed(folder.stores()):
        with suppress(Damaged):
            stores.append(_OldStore.at(path))
    plan = read_json(folder.plan, dict)
    inputs = stores[-1].fields["inputs"] if stores else {}
    if plan:
        inputs = plan["inputs"]
    tables = _Tables.of(inputs, stores, folder)
    descriptions = tables.descriptions(new)
    for store in stores:
        blocks += store.as_blocks(new, tables)
        commands.append(store.command(descriptions))
    for path in sorted(folder.blocks.glob("*.block")):
        with suppress(zipfile.BadZipFile, KeyError, OSError):  # A damaged block counted as never made.
            blocks.append(_converted_block(path, new, tables))
    replaced = [*(store.store.path for store in stores), folder.blocks, folder.plan, folder.next_candidates]
    replaced += [folder.private / "injecting", *folder.private.glob("plan-*.arrow")]
    unfinished = _unfinished(plan, folder, descriptions) if plan else None
    return OldRun(commands, blocks, replaced, unfinished, any(store.damaged for store in stores))


def _inputs(fields: dict[str, Any], descriptions: ByCommand) -> Inputs:
    return Inputs(**{name: value for name, value in fields.items() if name != "lists"}, descriptions=descriptions)


def _unfinished(plan: dict[str, Any], folder: RunFolder, descriptions: ByCommand) -> OldCommand | None:
    if not (files := folder.private / plan["files"]).exists():
        return None
    wanted = (_as_pieces(with_columns(page, scores=0)) for page in spooled(files))
    inputs = _inputs(plan["inputs"], descriptions)
    return OldCommand(ScoreColumns(*plan["scores"]), plan["model"], {plan["model"]: plan["tally"]}, inputs, wanted)


def _as_pieces(old: pa.Table) -> pa.Table:
    gone, forgotten = as_array(old["gone"]), as_array(old["size"]) == _FORGOTTEN_SIZE
    return with_columns(
        old,
        state=np.select([forgotten, gone], [State.FORGOTTEN, State.GONE], State.PRESENT),
        score_count=np.where((gone | forgotten) & (as_array(old["scores"]) == 0), LOST, old["scores"]),
        outdated=old["provisional"],
    )


def _write_block(new: RunFolder, pieces: pa.Table, entries: pa.Table, tables: "_Tables", *about: Any) -> Block:
    if "from_table" not in entries.column_names:
        entries = with_columns(entries, from_table=False)
    if "panels" not in entries.column_names:
        entries = with_columns(entries, panels=pa.nulls(len(entries), pa.large_binary()))
    has_id = as_array(pc.match_substring_regex(entries["id"], PATTERN))
    stand_in = (as_array(entries["kind"]) == Kind.CANDIDATE) & (as_array(entries["from_table"]) | ~has_id)
    pieces = with_columns(pieces, outdated=as_array(pieces["outdated"]) | tables.to_read_again(pieces["path"]))
    return Block.write(new.blocks, pieces, with_columns(entries, stand_in=stand_in), *about)


def _converted_block(path: Path, new: RunFolder, tables: "_Tables") -> Block:
    with zipfile.ZipFile(path) as archive:
        about = json.loads(archive.read("block.json"))
        pieces = _as_pieces(deserialised(archive.read(FILES)))
        entries = pa.table({name: deserialised(archive.read(name))[0] for name in about["names"]})
    return _write_block(new, pieces, entries, tables, ScoreColumns(*about["scores"]), about["image_nets"])


@dataclass(frozen=True)
class _OldStore:
    fields: dict[str, Any]

    store: Store
    """It reads all but the matrices as today's does."""

    damaged: list[str] = field(default_factory=list)
    """A column for each time that one has been found damaged."""

    @classmethod
    def at(cls, path: Path) -> "_OldStore":
        fields = record_fields(path)
        old = cls(fields, Store(path, Record("", "", ScoreColumns(*fields["scores"]), tables=fields["tables"])))
        for _ in old.store.pages(FILES):
            pass  # This raises if the ledger is damaged.
        return old

    def command(self, descriptions: ByCommand) -> OldCommand:
        fields = self.fields
        return OldCommand(
            self.store.scores,
            fields["model"],
            fields["tallies"],
            _inputs(fields["inputs"], descriptions),
            map(_as_pieces, self.store.pages(FILES)),
            fields["timings"],
            fields["complete"],
            self.store.length(CANDIDATES),
        )

    def as_blocks(self, new: RunFolder, tables: "_Tables") -> Iterator[Block]:
        """Pieces that damage has hit are left out, and so become gaps."""
        first = 0
        for pieces in self._in_blocks():
            numbers = slice(first, first + int(as_array(pieces["entries"]).sum()))
            first = numbers.stop
            with suppress(Damaged):
                entries = self.store.read(ENTRIES, ["path", "id", "kind", "reason", "row"], numbers)
                faults = len(self.damaged)
                values = self._values(as_array(entries["row"]))
                if len(self.damaged) > faults:
                    pieces = with_columns(pieces, outdated=True)
                entries = with_columns(entries, **dict(zip(values.column_names, values.columns, strict=True)))
                yield _write_block(new, pieces, entries, tables, self.store.scores, self.fields["image_nets"])

    def _in_blocks(self) -> Iterator[pa.Table]:
        for page in self.store.pages(FILES):
            pieces = _as_pieces(page)
            edges = np.flatnonzero(np.diff(np.cumsum(as_array(pieces["entries"])) // _BLOCK)) + 1
            yield from (pieces[start:stop] for start, stop in zip([0, *edges], [*edges, len(pieces)], strict=True))

    def _values(self, rows: Integers) -> pa.Table:
        """For each entry. One that is no candidate has the row -1, and gets none."""
        held, store = rows[rows >= 0], self.store
        values = with_columns(store.read(CANDIDATES, ["from_table"], held), scores=self._matrix("scores", held))
        for name in *FACTS, "beam", "telescope", *store.extras:
            try:
                values = values.append_column(name, store.read(CANDIDATES, [name], held)[0])
            except Damaged:  # A candidate whose file is gone is better kept without it.
                self.damaged.append(name)
        for name in store.columns(CANDIDATES):
            with suppress(Damaged):  # The nets' opinions can be had again.
                if name.startswith("outputs"):
                    values = values.append_column(name, self._matrix(name, held))
                elif name == "image_probability":
                    values = values.append_column(name, store.read(CANDIDATES, [name], held)[0])
        values = with_columns(values, panels=pa.array(store.panels(held), pa.large_binary()))
        if not len(held):
            return pa.table({"scores": as_column(np.zeros((len(rows), len(store.scores.names)), np.float32))})
        return values.take(np.maximum(np.cumsum(rows >= 0) - 1, 0))

    def _matrix(self, name: str, rows: Integers) -> pa.Array:
        """These were not compressed."""
        size, (_, width) = self.store.chunk_size(CANDIDATES), self.fields["tables"][CANDIDATES]["columns"][name]
        matrix = np.empty((len(rows), width), np.float32)
        for number in np.unique(rows // size).tolist():
            chunk = np.frombuffer(read_checked(self.store.file(CANDIDATES, name, number)), np.float32)
            matrix[rows // size == number] = chunk.reshape(-1, width)[rows[rows // size == number] % size]
        return as_column(matrix)


@dataclass(frozen=True)
class _Tables:
    """The tables of files that a run has read, and that are still there.

    The files that they name are read again, to learn what those say themselves. That would lose what a table said that
    has since been deleted, so if there is such a one, none is.
    """

    paths: list[str]
    """The one that prevails last."""

    named: Integers
    """Hashes of the paths that are to be read again, in ascending order."""

    @classmethod
    def of(cls, inputs: dict[str, Any], stores: list[_OldStore], folder: RunFolder) -> "_Tables":
        catalogues = tuple(copy.name for copy in folder.kept_catalogues())
        paths, named, one_is_gone = [], [np.empty(0, np.int64)], False
        for path in filter(is_table_name, inputs.get("tables", ())):
            if any(_is_among_files(path, old.store) for old in stores):  # A table of scores.
                continue
            if not os.path.exists(path):
                one_is_gone |= not any(name.endswith(os.path.basename(path)) for name in catalogues)
                continue
            with suppress(PsrvoteError, OSError):  # A catalogue.
                if table := file_table(path):
                    named.append(np.fromiter(map(hash, table.inputs()), np.int64))
                    paths.append(path)
        paths.sort(key=lambda path: (path in inputs["lists"], os.path.getmtime(path)))
        return cls(paths, named[0] if one_is_gone else np.sort(np.concatenate(named)))

    def descriptions(self, new: RunFolder) -> ByCommand:
        kept = []
        for path in self.paths:
            with suppress(PsrvoteError):  # Naming it again tells what is wrong with it now.
                if description := describe(path, new.descriptions):
                    kept.append([description])
        return kept

    def to_read_again(self, files: pa.ChunkedArray) -> Flags:
        if not len(self.named):
            return np.zeros(len(files), bool)
        hashes = [list(map(hash, [path, *parents_of(path)])) for path in map(os.fsdecode, files.to_pylist())]
        flat = np.concatenate(hashes)
        is_named = np.searchsorted(self.named, flat, "right") > np.searchsorted(self.named, flat)
        return np.logical_or.reduceat(is_named, np.cumsum([0, *map(len, hashes[:-1])]))


def _is_among_files(path: str, store: Store) -> bool:
    return any(pc.index(page["path"], os.fsencode(path)).as_py() >= 0 for page in store.pages(FILES, ["path"]))
