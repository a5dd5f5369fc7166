"""A block: the scored entries of some files, waiting to go into the store.

It is one file, so it is whole or absent: a zip of Arrow tables, each under its checksum.
"""

import errno
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.arrays import Integers
from psrvote.atomic import write_atomically
from psrvote.columns import as_array, conformed, with_columns
from psrvote.errors import Damaged
from psrvote.inputs.scored import Kind
from psrvote.scores.facts import extra_heading
from psrvote.store.chunk_files import Selection
from psrvote.store.marks import marks_of
from psrvote.store.record import ScoreColumns
from psrvote.store.spool import deserialised, serialised
from psrvote.store.variables import ENTRY_SCHEMA, PIECE_SCHEMA, from_file, reading_schema

_ABOUT = "block.json"


@dataclass(frozen=True)
class Block:
    path: Path
    scores: ScoreColumns

    image_nets: str
    """The fingerprint of those that gave its `image_probability`, if it has any."""

    file_extras: dict[str, bool]
    """The further columns that its files gave, and whether each holds text."""

    @classmethod
    def write(
        cls, folder: Path, pieces: pa.Table, scored: pa.Table, scores: ScoreColumns, image_nets: str = ""
    ) -> "Block":
        """Store some scored entries, with any outputs of nets. `pieces` says which file each run of them is from."""
        extras = {field.name: field.type == pa.string() for field in scored.schema if extra_heading(field.name)}
        block = cls(folder / f"{os.urandom(8).hex()}.block", scores, image_nets, extras)
        counts = as_array(pieces["entries"])
        readings = as_readings(scored, len(scores.names))
        entries = with_columns(scored, **marks_of(with_columns(readings, kind=scored["kind"], path=scored["path"])))
        opinions = {name: scored[name] for name in scored.column_names if name.startswith(("outputs", "image_"))}
        members = {
            "pieces": serialised(
                conformed(with_columns(pieces, first=np.cumsum(counts) - counts), PIECE_SCHEMA), "lz4"
            ),
            "entries": serialised(conformed(entries, ENTRY_SCHEMA), "lz4"),
            "readings": serialised(_without_blanks(with_columns(readings, path=scored["path"], **opinions))),
            "panels": serialised(scored.select(["panels"])),
            "opinions": serialised(pa.table({"kind": scored["kind"], **opinions})),  # Quicker to read than the rest.
        }
        # It is not synced, since a block that a power cut has damaged is merely scored again.
        with write_atomically(block.path, sync=False) as partial, zipfile.ZipFile(partial, "w") as archive:
            archive.writestr(_ABOUT, json.dumps({"scores": scores, "image_nets": image_nets, "file_extras": extras}))
            for name, data in members.items():
                archive.writestr(name, memoryview(data))
        return block

    @classmethod
    def all_in(cls, folder: Path) -> list["Block"]:
        """The blocks in a folder. Those that are damaged count as never made."""
        blocks = []
        for path in sorted(folder.glob("*.block")):
            with suppress(Damaged), _opened(path) as archive:
                about = json.loads(archive.read(_ABOUT))
                blocks.append(cls(path, ScoreColumns(*about.pop("scores")), **about))
        return blocks

    def pieces(self) -> Iterator[pa.Table]:
        with suppress(Damaged):
            yield self._read("pieces", slice(None))

    def entries(self, numbers: Integers) -> pa.Table:
        return self._read("entries", numbers)

    def every_entry(self) -> pa.Table:
        return self._read("entries", slice(None))

    def opinions(self) -> pa.Table:
        """Every entry's `kind`, and any outputs of nets."""
        return self._read("opinions", slice(None))

    def readings(self, numbers: Integers) -> pa.Table:
        """What it holds of some entries that are candidates: their values, the nets' outputs and their `panels`."""
        return with_columns(self._read("readings", numbers), panels=self._read("panels", numbers)[0])

    def _read(self, member: str, rows: Selection) -> pa.Table:
        with _opened(self.path) as archive:
            table = deserialised(archive.read(member))
        if isinstance(rows, slice):
            return table[rows]
        if (np.diff(rows) == 1).all():  # These need no copy.
            return table.slice(rows[0], len(rows))
        return table.take(rows)


def as_readings(scored: pa.Table, scores: int) -> pa.Table:
    """Scored entries in the columns in which a store keeps what files said."""
    readings = scored.rename_columns([from_file(name) for name in scored.column_names])
    if extras := [name for name in scored.column_names if extra_heading(name)]:
        is_candidate = as_array(scored["kind"]) == Kind.CANDIDATE
        texts = map(_as_json, scored.select(extras).to_pylist(), is_candidate)
        readings = with_columns(readings, file_extras=pa.array(texts, pa.string()))
    return conformed(readings, reading_schema(scores))


def _as_json(extras: dict[str, float | str | None], is_candidate: bool) -> str:
    said = {name: value for name, value in extras.items() if value not in (None, "") and value == value}
    return json.dumps(said, sort_keys=True) if said and is_candidate else ""


def _without_blanks(readings: pa.Table) -> pa.Table:
    """Rows of a table of scores lack most facts."""
    reals = [field.name for field in readings.schema if field.type == pa.float64()]
    return readings.drop([name for name in reals if np.isnan(as_array(readings[name])).all()])


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """A block that turns out to be damaged is put out of the way, so that its files are scored again."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, EOFError, KeyError, UnicodeDecodeError, RuntimeError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOENT, errno.EINVAL):  # A seek gives the second.
            raise
        with suppress(OSError):
            path.rename(path.with_suffix(".damaged"))
        raise Damaged(path) from error
