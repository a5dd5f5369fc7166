"""What scoring gives: a row for each entry of the files that were read, candidate or not."""

import errno
import os
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from psrvote.arrays import Reals
from psrvote.columns import as_array, as_column
from psrvote.images.panels import PANEL_SHAPE, Images
from psrvote.inputs.files import Fault
from psrvote.scores.facts import FACTS


class Kind(IntEnum):
    """What an entry turned out to be. The numbers are stored."""

    CANDIDATE = 0

    REJECTED = 1
    """For a fault in its content."""

    PASSED_OVER = 2

    UNREAD = 3
    """Through a fault of the machine, which another try may not meet."""

    FAILED = 4
    """It is missing, forbidden or behind damage to its archive, or our code failed on it."""

    @classmethod
    def of_error(cls, error: OSError) -> "Kind":
        return cls.FAILED if error.errno in (None, errno.ENOENT, errno.ENOTDIR, errno.EACCES) else cls.UNREAD


SCORED_SCHEMA = pa.schema(
    {
        "path": pa.binary(),
        "id": pa.string(),
        "kind": pa.int8(),
        "reason": pa.binary(),  # Why it is no candidate; of one that is passed over, its ending.
        "file": pa.int32(),
        "position": pa.int64(),
    }
)


@dataclass(frozen=True)
class Scored:
    table: pa.Table = field(repr=False)
    """The columns of `SCORED_SCHEMA`, `scores`, `FACTS`, the `panels` that were kept, and any model's `outputs`."""

    @classmethod
    def of(
        cls, entries: dict[str, Any], scores: NDArray[np.floating], facts: dict[str, Reals], panels: Any
    ) -> "Scored":
        """`panels` may be None, and `facts` may lack some."""
        absent = np.full(len(scores), np.nan)
        columns = {
            **{name: pa.array(entries[name], SCORED_SCHEMA.field(name).type) for name in SCORED_SCHEMA.names},
            "scores": as_column(scores),
            **{name: facts.get(name, absent) for name in FACTS},
            "panels": pa.array(panels, pa.large_binary()) if panels else pa.nulls(len(scores), pa.large_binary()),
        }
        return cls(pa.table(columns))

    @cached_property
    def candidates(self) -> pa.Table:
        return self._only(Kind.CANDIDATE)

    @property
    def paths(self) -> list[str]:
        return list(map(os.fsdecode, self.candidates["path"].to_pylist()))

    @property
    def ids(self) -> list[str]:
        return self.candidates["id"].to_pylist()

    @property
    def scores(self) -> NDArray[np.floating]:
        """In double precision when computed. A run stores them, and a model reads them, in single."""
        return as_array(self.candidates["scores"])

    @property
    def panels(self) -> Images:
        """Of those candidates that kept theirs."""
        kept = self.candidates["panels"].drop_null().to_pylist()
        return np.frombuffer(b"".join(kept), np.uint8).reshape(-1, *PANEL_SHAPE)

    @property
    def rejected(self) -> list[Fault]:
        return faults_in(self._only(Kind.REJECTED))

    @property
    def unread(self) -> list[Fault]:
        return faults_in(self._only(Kind.UNREAD, Kind.FAILED))

    def _only(self, *kinds: Kind) -> pa.Table:
        chosen = np.isin(as_array(self.table["kind"]), kinds)
        return self.table if chosen.all() else self.table.filter(chosen)


def faults_in(entries: pa.Table) -> list[Fault]:
    paths, reasons = (map(os.fsdecode, entries[name].to_pylist()) for name in ("path", "reason"))
    return list(zip(paths, reasons, strict=True))
