"""What a score set is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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
