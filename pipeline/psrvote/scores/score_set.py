"""What a score set is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Reals
from psrvote.candidate import Candidate

Scores = NDArray[np.float64]


@dataclass(frozen=True)
class ScoreSet:
    """A named, ordered list of scores."""

    name: str

    version: int
    """Raised whenever a score changes its meaning, so that old models and stored scores are refused."""

    columns: tuple[str, ...]

    fill: Callable[[Candidate, Scores], None]
    """Writes a candidate's scores, all finite, into one row of a batch, or raises `BadCandidate`."""

    facts: Callable[[Callable[[str], Reals]], dict[str, Reals]] = lambda _: {}
    """From a table's columns by name, those of a candidate's facts that the scores hold in another form."""

    def row(self, candidate: Candidate) -> Scores:
        row = np.empty(len(self.columns))
        self.fill(candidate, row)
        return row
