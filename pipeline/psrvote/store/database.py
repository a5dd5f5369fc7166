"""DuckDB, which does the ledger's joins and sorting, on disk where they do not fit in memory."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import duckdb
import pyarrow as pa

from psrvote.columns import conformed, in_rows_of

Answer = TypeVar("Answer")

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

    def __init__(self, connection: duckdb.DuckDBPyConnection, thread: Executor) -> None:
        self._connection, self._thread = connection, thread

    def load(self, name: str, schema: pa.Schema, pages: Iterable[pa.Table]) -> None:
        """Make a table of the columns of `schema`."""
        with self._connection.cursor() as cursor:
            cursor.register("page", schema.empty_table())
            self._ask(cursor, cursor.execute, f"CREATE OR REPLACE TABLE {name} AS FROM page")
            for page in in_rows_of(_LOADED_AT_ONCE, (conformed(page, schema) for page in pages)):
                cursor.register("page", page)
                self._ask(cursor, cursor.execute, f"INSERT INTO {name} FROM page")

    def keep(self, name: str, query: str) -> None:
        """Make a table of a query's answer."""
        self._ask(self._connection, self._connection.execute, f"CREATE OR REPLACE TABLE {name} AS {query}")

    def drop(self, *names: str) -> None:
        for name in names:
            self._ask(self._connection, self._connection.execute, f"DROP TABLE {name}")

    def pages(self, query: str) -> Iterator[pa.Table]:
        """A query's answer, a part at a time."""
        with self._connection.cursor() as cursor:
            reader = self._ask(cursor, lambda: cursor.sql(query).to_arrow_reader(_PAGE))
            while (page := self._ask(cursor, next, reader, None)) is not None:
                yield pa.table(page)

    def table(self, query: str) -> pa.Table:
        return self._ask(self._connection, lambda: self._connection.sql(query).to_arrow_table())

    def count(self, query: str) -> int:
        """How many rows a query's answer has."""
        return self.table(f"SELECT count(*) FROM ({query})")[0][0].as_py()

    def _ask(self, connection: duckdb.DuckDBPyConnection, call: Callable[..., Answer], *arguments: object) -> Answer:
        """Call in another thread, so that a signal can stop the query. DuckDB would hear it, but finish first."""
        answer = self._thread.submit(call, *arguments)
        try:
            return answer.result()
        finally:
            while not answer.done():
                connection.interrupt()  # Repeatedly, since a query that has yet to begin takes no notice.
                wait([answer], timeout=0.01)


@contextmanager
def database(work: Path) -> Iterator[Database]:
    """An empty one, which spills into the folder `work`."""
    spill = tempfile.mkdtemp(dir=work if str(work).isprintable() else None)  # DuckDB takes only paths in UTF-8.
    try:
        with duckdb.connect(config={**_SETTINGS, "temp_directory": spill}) as connection, ThreadPoolExecutor(1) as one:
            yield Database(connection, one)
    except duckdb.IOException as error:
        number = next((code for code in (errno.EDQUOT, errno.EFBIG) if _says(error, code)), errno.ENOSPC)
        raise OSError(number, os.strerror(number) if _says(error, number) else str(error), str(work)) from error
    finally:
        shutil.rmtree(spill, ignore_errors=True)


def _says(error: Exception, number: int) -> bool:
    return os.strerror(number) in str(error)
