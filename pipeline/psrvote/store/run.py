"""A run's results, for reading."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from psrvote.errors import PsrvoteError, UsageError
from psrvote.inputs.source import Fault
from psrvote.models import NAMED, load_model
from psrvote.store.block import Block
from psrvote.store.folder import RunFolder
from psrvote.store.records import Table, at_least


@dataclass(frozen=True)
class Run:
    """One model's table over a run's inputs, and the blocks behind it."""

    path: Path
    record: Table = field(repr=False)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        folder = RunFolder(self.path)
        scores, votes = folder.scores(self.record.scores), folder.votes(self.model)
        return tuple(Block(scores, votes, entry) for entry in self.record.entries)

    @property
    def complete(self) -> bool:
        """Whether every candidate of the inputs is either counted or rejected."""
        return self.record.complete

    @property
    def model(self) -> str:
        """The model's fingerprint."""
        return self.record.model

    @property
    def nets(self) -> int:
        return self.record.nets

    @property
    def shortlist_votes(self) -> int:
        """The fewest votes that put a candidate on the shortlist."""
        return self.record.shortlist_votes

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the scores."""
        return tuple(self.record.columns)

    @cached_property
    def has_images(self) -> bool:
        """Whether the image nets gave a second opinion."""
        return any(entry.images for entry in self.record.entries)

    @property
    def counts(self) -> list[int]:
        """How many candidates got no vote, one vote, and so on."""
        return self.record.counts

    @property
    def rejections(self) -> dict[str, int]:
        """How many files were rejected, by cause."""
        return self.record.rejections

    @property
    def timings(self) -> dict[str, float]:
        """Seconds for each stage of the command."""
        return self.record.timings

    @property
    def provenance(self) -> dict[str, str]:
        """The command, inputs, model, config and versions that made the table."""
        return self.record.provenance

    @property
    def token(self) -> str:
        """A hash of exactly these blocks, rows and votes."""
        parts = [(entry.name, entry.scores, entry.votes, entry.left_out) for entry in self.record.entries]
        return hashlib.sha256(repr((self.model, parts)).encode()).hexdigest()[:20]

    def table(self) -> list[tuple[int, int, float]]:
        """Rows of (N, candidates with at least N votes, their percentage), from unanimity down to 0."""
        return at_least(self.counts)

    def rejected(self) -> Iterator[Fault]:
        """The path and reason of each rejected file."""
        for block in self.blocks:
            yield from block.rejected()


def open_run(path: str | os.PathLike[str], model: str | os.PathLike[str] | None = None) -> Run:
    """The latest command's table, or the last that an earlier `model` made: its folder or its fingerprint."""
    folder = RunFolder.open(path)
    fingerprint = None
    if model is not None:
        known = folder.models_with_tables()
        start = load_model(model).fingerprint if Path(model).is_dir() or model in NAMED else os.fspath(model)
        if len(matches := [each for each in known if each.startswith(start)]) != 1:
            raise UsageError(f"{path} has no table by the model {model}; it has {', '.join(known) or 'none'}")
        (fingerprint,) = matches
    if (record := Table.read(folder.table(fingerprint))) is None:
        raise PsrvoteError(f"{path}: the run is incomplete and has no table yet; repeat its command to go on")
    return Run(folder.path, record)
