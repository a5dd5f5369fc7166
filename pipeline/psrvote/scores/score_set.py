"""What a score set is."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Reals
from psrvote.candidate import Candidate
from psrvote.errors import UsageError
from psrvote.refining import Refined

Scores = NDArray[np.float64]


@dataclass(frozen=True)
class ScoreSet:
    """A named, ordered list of scores."""

    name: str

    version: int
    """Raised whenever a score changes its meaning, so that old models and stored scores are refused."""

    columns: tuple[str, ...]
    """A set only grows, and at its end. A model that was trained before it grew reads the columns that it had."""

    fill: Callable[[Candidate, Scores], None]
    """Writes a candidate's scores, all finite, into one row of a batch, or raises `BadCandidate`."""

    facts: Callable[[Callable[[str], Reals], Container[str]], dict[str, Reals]] = lambda *_: {}
    """From a table's columns by name, and their names: the facts that the scores hold in another form."""

    refined: bool = False
    """Whether it is meant for the refined candidate. The classic sets are defined on the file's own values."""

    first_size: int | None = None
    """How many columns it had when it was first released, if it has grown since."""

    def had(self, columns: Sequence[str]) -> bool:
        """Whether these are its columns, today or before it grew."""
        fewest = self.first_size or len(self.columns)
        return len(columns) >= fewest and tuple(columns) == self.columns[: len(columns)]

    def row(self, candidate: Candidate) -> Scores:
        """One candidate's scores."""
        if isinstance(candidate, Refined) and not self.refined:
            raise UsageError(f"the {self.name} scores are defined on a file's own fold; give what `read` returns")
        row = np.empty(len(self.columns))
        self.fill(candidate, row)
        return row
