"""A block: the scored entries of some files, waiting to go into the store or set aside from it.

It is one file, so it is whole or absent: a zip of Arrow columns, each under its checksum.
"""

import errno
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psrvote.arrays import Integers
from psrvote.atomic import write_atomically
from psrvote.columns import as_array, with_columns
from psrvote.errors import Damaged
from psrvote.scores.facts import extra_heading
from psrvote.store.candidates import Page
from psrvote.store.chunk_files import Rows
from psrvote.store.record import CANDIDATES, FILES, ScoreColumns

_ABOUT = "block.json"
_NOISE = ("scores", "panels", "outputs")


@dataclass(frozen=True)
class Block:
    """It reads as a `Store` does. Every entry has a row, whether or not it is a candidate."""

    path: Path
    scores: ScoreColumns
    image_nets: str
    names: list[str]

    first: str
    """The path of its first file, in hexadecimal."""

    pieces: int

    extras: dict[str, bool]
    """The columns that came with its candidates, and whether each holds text."""

    @classmethod
    def write(
        cls, folder: Path, pieces: pa.Table, rows: pa.Table, scores: ScoreColumns, image_nets: str = ""
    ) -> "Block":
        """`pieces` says which file each run of `rows` is from."""
        path, first = folder / f"{os.urandom(8).hex()}.block", pieces["path"][0].as_py().hex()
        extras = {each.name: each.type == pa.string() for each in rows.schema if extra_heading(each.name)}
        block = cls(path, scores, image_nets, rows.column_names, first, len(pieces), extras)
        with write_atomically(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            archive.writestr(_ABOUT, json.dumps({name: each for name, each in vars(block).items() if name != "path"}))
            for name, table in (FILES, pieces), *((name, rows.select([name])) for name in rows.column_names):
                options = pa.ipc.IpcWriteOptions(
                    compression=None if name.startswith(_NOISE) else "lz4", use_threads=False
                )
                with (
                    archive.open(name, "w", force_zip64=True) as member,
                    pa.ipc.new_stream(member, table.schema, options=options) as writer,
                ):
                    writer.write_table(table)
        return block

    @classmethod
    def all_in(cls, folder: Path) -> list["Block"]:
        """Those that are damaged count as never made."""
        blocks = []
        for path in sorted(folder.glob("*.block")):
            with suppress(Damaged), _opened(path) as archive:
                about: dict[str, Any] = json.loads(archive.read(_ABOUT))
                blocks.append(cls(path, ScoreColumns(*about.pop("scores")), **about))
        return blocks

    def columns(self, table: str = CANDIDATES) -> list[str]:
        return self.names

    def pages(self) -> Iterator[Page]:
        def pieces() -> pa.Table:
            with _opened(self.path) as archive:
                table = _member(archive, FILES)
            entries = as_array(table["entries"])
            return with_columns(table, first=np.cumsum(entries) - entries)

        yield bytes.fromhex(self.first), pieces

    def read(self, table: str, names: Iterable[str], rows: Rows = slice(None)) -> pa.Table:
        with _opened(self.path) as archive:
            columns = {name: _member(archive, name)[0] for name in names if name != "row"}
        read = pa.table(columns)
        read = with_columns(read, row=np.arange(len(read))) if "row" in names else read
        return read[rows] if isinstance(rows, slice) else read.take(rows)

    def panels(self, rows: Integers) -> list[bytes | None]:
        return self.read(CANDIDATES, ["panels"], rows)[0].to_pylist()


def _member(archive: zipfile.ZipFile, name: str) -> pa.Table:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(archive.read(name), options=options).read_all()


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
