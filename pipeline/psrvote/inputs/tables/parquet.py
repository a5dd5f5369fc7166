"""Parquet tables."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from psrvote.errors import UsageError
from psrvote.inputs.tables.table import Rows, Table

_BATCH_ROWS = 16_384


class ParquetTable(Table):
    has_header = True
    row_word = "row"

    def __init__(self, path: str) -> None:
        self.path = path
        with self._file() as file:
            self.columns = tuple(field.name for field in file.schema_arrow if not pa.types.is_nested(field.type))
        if not self.columns:
            raise UsageError(f"{path}: the table is empty")

    def batches(self) -> Iterator[Rows]:
        done = 0
        with self._file() as file:
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                columns = [cells for cells in batch.columns if not pa.types.is_nested(cells.type)]
                yield Rows(np.arange(len(batch)) + done + 1, columns, {})
                done += len(batch)

    @contextmanager
    def _file(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 20) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # Arrow raises OSError for damaged content too, without one.
                raise
            raise UsageError(f"{self.path}: not a sound Parquet file ({str(error).splitlines()[0]})") from None
