"""Tables that wait on disk: those too large for memory, and the results of a job's tasks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from psrvote.errors import Damaged
from psrvote.store.chunk_files import read_checked, write_checked

_READING = pa.ipc.IpcReadOptions(use_threads=False)


def spool(path: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    """Write the columns of `schema`, a table at a time."""
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with path.open("wb") as file, pa.ipc.new_stream(file, schema, options=options) as writer:
        for table in tables:
            writer.write_table(table.select(schema.names))


def spooled(path: Path) -> Iterator[pa.Table]:
    with path.open("rb") as file:
        try:
            yield from map(pa.table, pa.ipc.open_stream(file, options=_READING))
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise Damaged(path) from error


def serialised(table: pa.Table, compression: str | None = None) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(stream, table.schema, options=options) as writer:
        writer.write_table(table)
    return stream.getvalue()


def deserialised(data: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data, options=_READING).read_all()


def write_part(path: Path, table: pa.Table) -> None:
    """Store the result of one task, whole or not at all."""
    write_checked(path, serialised(table).to_pybytes(), sync=False)


def read_part(path: Path) -> pa.Table | None:
    """The result of one task. One that is damaged counts as never made."""
    with suppress(Damaged):
        return deserialised(read_checked(path))
    return None


def parts_in(folder: Path) -> list[pa.Table]:
    return [part for part in map(read_part, folder.glob("*.part")) if part is not None]
