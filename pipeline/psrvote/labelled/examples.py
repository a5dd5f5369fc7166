"""Labelled candidates, ready for the nets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags
from psrvote.nets.memory import Sources, group_rows

PANELS = "panels"
"""In place of a score set's name, this asks for the candidates' two panels."""


@dataclass(frozen=True)
class Examples:
    inputs: NDArray[Any] = field(repr=False)
    """A row of scores for each candidate, or its two panels."""

    labels: Flags = field(repr=False)
    """True for a pulsar."""

    sources: Sources = field(repr=False)

    score_set: str | None
    """None for a table's own columns."""

    columns: tuple[str, ...] = field(repr=False)

    origins: Sequence[str] = field(default=(), repr=False)
    """Each one's file, or its line in a table, for messages."""

    remarks: tuple[str, ...] = ()
    """What was left out or assumed on the way, for the user to read."""

    def known_sources(self) -> int:
        """How many different sources the pulsars that have a name are."""
        rows = [row for row in np.flatnonzero(self.labels).tolist() if self.sources[row]]
        if not rows:
            return 0
        return len(set(group_rows(self.inputs[rows], [self.sources[row] for row in rows])))


def some(items: Sequence[object], most: int = 3) -> str:
    """The first few items, for a message."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
