"""What a run remembers of its groups from one command to the next."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from psrvote.atomic import write_atomically
from psrvote.store.folder import RunFolder

_REMEMBERED = ["group", "id", "path", "rank", "status", "detections", "first_seen", "last_grown"]


def remember_groups(folder: RunFolder, groups: pa.Table) -> None:
    with write_atomically(folder.last_groups) as partial, partial.open("wb") as file:
        pq.write_table(groups.select(_REMEMBERED), file, use_dictionary=["status", "first_seen", "last_grown"])


def last_groups(folder: RunFolder) -> pa.Table | None:
    """Those columns of `Sifting.groups` that the last command left, if it left any."""
    with suppress(FileNotFoundError, pa.ArrowInvalid), folder.last_groups.open("rb") as file:
        return pq.ParquetFile(file).read(use_threads=False)
    return None
