"""What scoring gives."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Reals
from psrvote.images.panels import PANEL_SHAPE, Images
from psrvote.inputs.source import Fault


class Rejection(NamedTuple):
    source: int
    path: str
    reason: str


@dataclass(frozen=True)
class Scored:
    """Some candidates' scores, a row for each, and the candidates that got none."""

    paths: list[str]

    sources: NDArray[np.int32]
    """The number of each candidate's source."""

    scores: NDArray[np.floating]
    """In double precision when computed. A run stores them, and a model reads them, in single."""

    facts: Reals
    """A column for each of `FACTS`. NaN is absent."""

    rejections: list[Rejection]
    """Faults in a candidate's content."""

    failures: list[Rejection] = field(default_factory=list)
    """Sources that could not be read to their end. Another try may do better."""

    panel_rows: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    """The row of each of `panels`. They are in order if all were kept."""

    panels: Images = field(default_factory=lambda: np.empty((0, *PANEL_SHAPE), np.uint8))

    @property
    def rejected(self) -> list[Fault]:
        return [(path, reason) for _, path, reason in self.rejections]

    @property
    def unread(self) -> list[Fault]:
        return [(path, reason) for _, path, reason in self.failures]
