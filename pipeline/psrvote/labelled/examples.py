"""Labelled candidates, ready for the nets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from psrvote.arrays import Flags

PANELS = "panels"
"""In place of a score set's name, this asks for the candidates' two panels."""


@dataclass(frozen=True)
class Examples:
    inputs: NDArray[Any] = field(repr=False)
    """A row of scores for each candidate, or its two panels."""

    labels: Flags = field(repr=False)
    """True for a pulsar."""

    sources: Sequence[str] = field(repr=False)
    """A name shared by the detections of one source, or "" where it is not known."""

    score_set: str | None
    """None for a table's own columns."""

    columns: tuple[str, ...] = field(repr=False)

    remarks: tuple[str, ...] = ()
    """What was left out or assumed on the way, for the user to read."""


def some(items: Sequence[object], most: int = 3) -> str:
    """The first few items, for a message."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
