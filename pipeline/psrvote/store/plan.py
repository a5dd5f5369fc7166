"""The plan: the files that a command's table is of, and how much of them has been scored."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.columns import numbered, with_columns
from psrvote.errors import Damaged
from psrvote.store import ledger
from psrvote.store.block import Block
from psrvote.store.candidates import Store
from psrvote.store.database import Database, database
from psrvote.store.folder import RunFolder
from psrvote.store.record import Inputs, ScoreColumns, Tally, read_json, write_json
from psrvote.store.spool import spooled
from psrvote.store.variables import PIECE_SCHEMA, VERSION_SCHEMA

Holder = Store | Block

PLANNED_SCHEMA = pa.schema(
    [
        *VERSION_SCHEMA,
        ("state", pa.int8()),
        ("score_count", pa.int64()),  # The greatest among its pieces.
        ("found", pa.bool_()),  # Whether this command has seen it on disk.
    ]
)


class HasPieces(Protocol):
    @property
    def scores(self) -> ScoreColumns: ...

    def pieces(self) -> Iterator[pa.Table]: ...


@dataclass(frozen=True)
class Plan:
    inputs: Inputs
    scores: ScoreColumns

    needed: int
    """How many of the scores a candidate must have for the model to vote on it."""

    model: str
    tally: Tally

    files: Path
    """Where the files are spooled, in path order."""

    changed: list[str] = field(default_factory=list)
    """Files that have been seen to differ from what is stored, whatever their size and time say."""

    job: str | None = None
    """The SLURM job that made it, which need not look for its inputs again when it is requeued."""

    @classmethod
    def read(cls, folder: RunFolder) -> "Plan | None":
        """The plan of a command that has not ended, if there is one."""
        fields = read_json(folder.plan, dict)
        if not fields or not (folder.private / fields["files"]).exists():
            return None
        fields["inputs"] = Inputs(**fields["inputs"])
        fields["scores"] = ScoreColumns(*fields["scores"])
        fields["files"] = folder.private / fields["files"]
        return cls(**fields)

    def save(self, folder: RunFolder) -> None:
        """Make it the plan of the run, in whose private folder its files must lie."""
        write_json(folder.plan, vars(self) | {"files": self.files.name})
        for earlier in set(folder.private.glob("plan-*.arrow")) - {self.files}:
            earlier.unlink()

    def remove(self, folder: RunFolder) -> None:
        folder.plan.unlink()
        self.files.unlink()

    @contextmanager
    def compared_with(self, holders: Sequence[HasPieces], work: Path) -> Iterator[Database]:
        """A database with the ledger's tables `planned` and `chosen`. Holders go by their number."""
        with database(work) as db:
            db.load(
                "planned", PLANNED_SCHEMA.append(pa.field("file", pa.int64())), numbered(spooled(self.files), "file")
            )
            db.load("held", PIECE_SCHEMA.append(pa.field("holder", pa.int64())), self._held(holders))
            db.keep("chosen", ledger.chosen_pieces(self.needed))
            db.drop("held")
            yield db

    def _held(self, holders: Sequence[HasPieces]) -> Iterator[pa.Table]:
        changed = pa.array(map(os.fsencode, self.changed), pa.binary())
        for number, holder in enumerate(holders):
            shared = holder.scores.shared_with(self.scores)
            for pieces in holder.pieces() if shared else ():
                outdated = pieces["outdated"]
                if isinstance(holder, Store) and self.changed:
                    outdated = pc.or_(outdated, pc.is_in(pieces["path"], changed))
                yield with_columns(
                    pieces, holder=number, score_count=np.minimum(pieces["score_count"], shared), outdated=outdated
                )


def own_stores(folder: RunFolder) -> list[Store]:
    """A run's stores, candidates.zarr first. One that has lost its record holds nothing."""
    stores = []
    for path in folder.stores():
        with suppress(Damaged):
            stores.append(Store.open(path))
    return stores


def own_holders(folder: RunFolder) -> list[Holder]:
    return [*own_stores(folder), *Block.all_in(folder.blocks)]
