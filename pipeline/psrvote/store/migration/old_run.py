"""What is made of an old run's files, whatever its format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from psrvote.store.block import Block
from psrvote.store.record import Inputs, ScoreColumns, Tally


@dataclass(frozen=True)
class OldCommand:
    """The last command that stored one set of scores."""

    scores: ScoreColumns
    model: str
    tallies: dict[str, Tally]
    inputs: Inputs

    files: Iterable[pa.Table]
    """The versions that its table was of, each with its `state` and `score_count`."""

    timings: dict[str, float] = field(default_factory=dict)

    complete: bool = False

    candidates: int = 0
    """How many it had counted."""


@dataclass(frozen=True)
class OldRun:
    commands: list[OldCommand]
    """The latest last."""

    blocks: list[Block]
    """Every scored entry, in today's blocks."""

    replaced: list[Path]
    """The files and folders that the new run makes needless."""

    unfinished: OldCommand | None = None
    is_damaged: bool = False
