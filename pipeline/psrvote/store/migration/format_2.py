"""Format 2, as release 0.2.0 left it.

Its stores were in path order, and held only the files of the last command. The rest waited in blocks, which were zips
of Arrow columns. What a user's table said was written over what the file had said.
"""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Integers
from psrvote.columns import as_array, as_column, with_columns
from psrvote.errors import Damaged, PsrvoteError
from psrvote.formats.ids import PATTERN
from psrvote.inputs.lists import file_table
from psrvote.inputs.scored import Kind
from psrvote.inputs.tables import is_table_name
from psrvote.scores.facts import FACTS, extra_heading
from psrvote.store.block import Block
from psrvote.store.candidates import Store
from psrvote.store.chunk_files import read_checked
from psrvote.store.descriptions import keep_description
from psrvote.store.folder import RunFolder
from psrvote.store.migration.old_run import OldCommand, OldRun
from psrvote.store.record import CANDIDATES, ENTRIES, FILES, Inputs, Record, ScoreColumns, read_json, record_fields
from psrvote.store.spool import deserialised, spooled
from psrvote.store.variables import CORRECTABLE, LOST, State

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
    tables = _Tables.of(inputs, stores)
    descriptions = tables.kept(stores[-1], new) if stores else []
    for store in stores:
        blocks += store.as_blocks(new, tables)
        commands.append(store.command(descriptions))
    for path in sorted(folder.blocks.glob("*.block")):
        with suppress(zipfile.BadZipFile, KeyError, OSError):  # A damaged block counted as never made.
            blocks.append(_converted_block(path, new, tables))
    replaced = [*(store.store.path for store in stores), folder.blocks, folder.plan, folder.next_candidates]
    replaced += [folder.private / "injecting", *folder.private.glob("plan-*.arrow")]
    return OldRun(commands, blocks, replaced, _unfinished(plan, folder, descriptions) if plan else None)


def _inputs(fields: dict[str, Any], descriptions: list) -> Inputs:
    return Inputs(**{name: value for name, value in fields.items() if name != "lists"}, descriptions=descriptions)


def _unfinished(plan: dict[str, Any], folder: RunFolder, descriptions: list) -> OldCommand | None:
    if not (files := folder.private / plan["files"]).exists():
        return None
    wanted = (_as_pieces(with_columns(page, scores=0), False) for page in spooled(files))
    inputs = _inputs(plan["inputs"], descriptions)
    return OldCommand(ScoreColumns(*plan["scores"]), plan["model"], {plan["model"]: plan["tally"]}, inputs, wanted)


def _as_pieces(old: pa.Table, described: bool) -> pa.Table:
    """A file that a table spoke of is read again, since its own values were not kept."""
    gone, forgotten = as_array(old["gone"]), as_array(old["size"]) == _FORGOTTEN_SIZE
    is_fold = [not is_table_name(os.fsdecode(path)) for path in old["path"].to_pylist()] if described else False
    return with_columns(
        old,
        state=np.select([forgotten, gone], [State.FORGOTTEN, State.GONE], State.PRESENT),
        score_count=np.where((gone | forgotten) & (as_array(old["scores"]) == 0), LOST, old["scores"]),
        outdated=as_array(old["provisional"]) | is_fold,
    )


def _write_block(new: RunFolder, pieces: pa.Table, entries: pa.Table, tables: "_Tables", *about: Any) -> Block:
    count = len(entries)
    defaults = {"from_table": np.zeros(count, bool), "panels": pa.nulls(count, pa.large_binary())}
    entries = with_columns(
        entries, **{name: cells for name, cells in defaults.items() if name not in entries.column_names}
    )
    has_id = as_array(pc.match_substring_regex(entries["id"], PATTERN))
    stand_in = (as_array(entries["kind"]) == Kind.CANDIDATE) & (as_array(entries["from_table"]) | ~has_id)
    entries = entries.drop([name for name in entries.column_names if name in tables.own_columns])
    return Block.write(new.blocks, pieces, with_columns(entries, stand_in=stand_in), *about)


def _converted_block(path: Path, new: RunFolder, tables: "_Tables") -> Block:
    with zipfile.ZipFile(path) as archive:
        about = json.loads(archive.read("block.json"))
        pieces = _as_pieces(deserialised(archive.read(FILES)), bool(tables.paths))
        entries = pa.table({name: deserialised(archive.read(name))[0] for name in about["names"]})
    return _write_block(new, pieces, entries, tables, ScoreColumns(*about["scores"]), about["image_nets"])


@dataclass(frozen=True)
class _OldStore:
    fields: dict[str, Any]

    store: Store
    """It reads all but the matrices as today's does."""

    @classmethod
    def at(cls, path: Path) -> "_OldStore":
        fields = record_fields(path)
        old = cls(fields, Store(path, Record("", "", ScoreColumns(*fields["scores"]), tables=fields["tables"])))
        for _ in old.store.pages(FILES):
            pass  # This raises if the ledger is damaged.
        return old

    def command(self, descriptions: list) -> OldCommand:
        fields = self.fields
        return OldCommand(
            self.store.scores,
            fields["model"],
            fields["tallies"],
            _inputs(fields["inputs"], descriptions),
            (_as_pieces(page, False) for page in self.store.pages(FILES)),
            fields["timings"],
            fields["complete"],
            self.store.length(CANDIDATES),
        )

    def as_blocks(self, new: RunFolder, tables: "_Tables") -> Iterator[Block]:
        """Pieces that damage has hit are left out, and so become gaps."""
        first = 0
        for pieces in self._in_blocks(bool(tables.paths)):
            numbers = slice(first, first + int(as_array(pieces["entries"]).sum()))
            first = numbers.stop
            with suppress(Damaged):
                entries = self.store.read(ENTRIES, ["path", "id", "kind", "reason", "row"], numbers)
                values = self._values(as_array(entries["row"]))
                entries = with_columns(entries, **dict(zip(values.column_names, values.columns, strict=True)))
                yield _write_block(new, pieces, entries, tables, self.store.scores, self.fields["image_nets"])

    def _in_blocks(self, described: bool) -> Iterator[pa.Table]:
        for page in self.store.pages(FILES):
            pieces = _as_pieces(page, described)
            edges = np.flatnonzero(np.diff(np.cumsum(as_array(pieces["entries"])) // _BLOCK)) + 1
            yield from (pieces[start:stop] for start, stop in zip([0, *edges], [*edges, len(pieces)], strict=True))

    def _values(self, rows: Integers) -> pa.Table:
        """For each entry. One that is no candidate has the row -1, and gets none."""
        held, store = rows[rows >= 0], self.store
        values = store.read(CANDIDATES, ["from_table", *FACTS, "beam", "telescope", *store.extras], held)
        values = with_columns(values, scores=self._matrix("scores", held))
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
    """The user's tables that have said more of a run's files than their paths."""

    paths: list[str]

    own_columns: set[str]
    """The extra columns that are known to be theirs, and not the files'."""

    @classmethod
    def of(cls, inputs: dict[str, Any], stores: list[_OldStore]) -> "_Tables":
        paths, own_columns = [], set[str]()
        for path in filter(is_table_name, inputs.get("tables", ())):
            if any(_is_among_files(path, old.store) for old in stores):  # A table of scores.
                continue
            if not os.path.exists(path):
                if path in inputs["lists"]:
                    paths.append(path)
                continue
            with suppress(PsrvoteError, OSError):  # A catalogue.
                if (table := file_table(path)) and table.says_more:
                    paths.append(path)
                    own_columns.update(table.extras)
        return cls(paths, own_columns)

    def kept(self, old: _OldStore, new: RunFolder) -> list:
        """What the store holds of each candidate, as if one table had said it. Naming that table again replaces it."""
        if not self.paths:
            return []
        table = self.paths[0] if len(self.paths) == 1 else str(old.store.path)
        with suppress(Damaged):
            pages = map(_as_description, old.store.pages(CANDIDATES, ["path", *CORRECTABLE, *old.store.extras]))
            if description := keep_description(table, pages, new.descriptions):
                return [[description]]
        return []


def _is_among_files(path: str, store: Store) -> bool:
    return any(pc.index(page["path"], os.fsencode(path)).as_py() >= 0 for page in store.pages(FILES, ["path"]))


def _as_description(rows: pa.Table) -> pa.Table:
    columns = {"key": rows["path"], **{name: rows[name] for name in CORRECTABLE}}
    for name in filter(extra_heading, rows.column_names):
        if rows[name].type == pa.string():
            columns |= {name: rows[name], f"{name}.number": np.full(len(rows), np.inf)}
        else:
            texts = pa.array(as_array(rows[name]), from_pandas=True).cast(pa.string()).fill_null("")
            columns |= {name: texts, f"{name}.number": rows[name]}
    return pa.table(columns)
