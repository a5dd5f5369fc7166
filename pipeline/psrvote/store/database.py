"""DuckDB, which does the ledger's joins and sorting, on disk where they do not fit in memory."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from psrvote.columns import conformed, in_rows_of

_PAGE = 65_536
_LOADED_AT_ONCE = 4 * _PAGE

_SETTINGS: dict[str, str | bool | int] = {
    "memory_limit": "320MB",
    "threads": 2,  # Each needs its share of that memory.
    "preserve_insertion_order": False,
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,  # A name in a query is never a variable of ours.
}


class Database:
    """Tables that last for one stage of a command. Nothing is stored in DuckDB's own format."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def load(self, name: str, schema: pa.Schema, pages: Iterable[pa.Table]) -> None:
        """Make a table of the columns of `schema`."""
        with self._connection.cursor() as cursor:
            cursor.register("page", schema.empty_table())
            cursor.execute(f"CREATE OR REPLACE TABLE {name} AS FROM page")
            for page in in_rows_of(_LOADED_AT_ONCE, (conformed(page, schema) for page in pages)):
                cursor.register("page", page)
                cursor.execute(f"INSERT INTO {name} FROM page")

    def keep(self, name: str, query: str) -> None:
        """Make a table of a query's answer."""
        self._connection.execute(f"CREATE OR REPLACE TABLE {name} AS {query}")

    def drop(self, *names: str) -> None:
        for name in names:
            self._connection.execute(f"DROP TABLE {name}")

    def pages(self, query: str) -> Iterator[pa.Table]:
        """A query's answer, a part at a time."""
        with self._connection.cursor() as cursor:
            yield from map(pa.table, cursor.sql(query).to_arrow_reader(_PAGE))

    def table(self, query: str) -> pa.Table:
        return self._connection.sql(query).to_arrow_table()

    def count(self, query: str) -> int:
        """How many rows a query's answer has."""
        return self.table(f"SELECT count(*) FROM ({query})")[0][0].as_py()


@contextmanager
def database(work: Path) -> Iterator[Database]:
    """An empty one, which spills into the folder `work`."""
    spill = tempfile.mkdtemp(dir=work if str(work).isprintable() else None)  # DuckDB takes only paths in UTF-8.
    try:
        with duckdb.connect(config={**_SETTINGS, "temp_directory": spill}) as connection:
            try:
                yield Database(connection)
            finally:
                connection.interrupt()  # Closing would wait for a query that a signal has left running.
    except duckdb.IOException as error:
        number = next((code for code in (errno.EDQUOT, errno.EFBIG) if _says(error, code)), errno.ENOSPC)
        raise OSError(number, os.strerror(number) if _says(error, number) else str(error), str(work)) from error
    except RuntimeError as error:
        # DuckDB says this in place of whatever a signal's handler has raised during a query.
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
    finally:
        shutil.rmtree(spill, ignore_errors=True)


def _says(error: Exception, number: int) -> bool:
    return os.strerror(number) in str(error)
