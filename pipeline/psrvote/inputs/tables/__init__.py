"""Tables as people have them: the one reader of CSV, ARFF and Parquet, and the one writer."""

import os
from pathlib import Path

from psrvote.errors import UsageError
from psrvote.inputs.tables.columns import is_annotated
from psrvote.inputs.tables.table import ParquetTable, Table
from psrvote.inputs.tables.text import TextTable
from psrvote.inputs.tables.writer import write_csv, write_rows, write_table

__all__ = [
    "TABLE_SUFFIXES",
    "Table",
    "holds_annotations",
    "is_parquet_name",
    "is_table_name",
    "open_table",
    "write_csv",
    "write_rows",
    "write_table",
]

_PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (*_PARQUET_SUFFIXES, *(suffix + gz for suffix in (".csv", ".tsv", ".arff") for gz in ("", ".gz")))


def is_parquet_name(name: str) -> bool:
    return name.lower().endswith(_PARQUET_SUFFIXES)


def is_table_name(name: str) -> bool:
    return name.lower().endswith(TABLE_SUFFIXES)


def open_table(path: str | os.PathLike[str]) -> Table:
    """Open a table: as Parquet if its name ends so, and otherwise as text."""
    name = os.fspath(path)
    if not Path(name).is_file():
        raise UsageError(f"{name}: {'not a regular file' if Path(name).exists() else 'no such file'}")
    return ParquetTable(name) if is_parquet_name(name) else TextTable(name)


def holds_annotations(path: Path) -> bool:
    """Whether this is a table with someone's work in it, which must not be overwritten."""
    try:
        return is_table_name(path.name) and is_annotated(open_table(path))
    except UsageError:
        return False
