"""The image nets' opinion: as scores for the committee, and in the disagreements."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psrvote.arrays import Flags, Reals
from psrvote.images.model import ImageCommittee
from psrvote.images.panels import Images
from psrvote.nets import Model, is_sound
from psrvote.nets.folder import read_model
from psrvote.nets.loading import load_model
from psrvote.scores.physical import IMAGE_LOGIT, SEEN

SCREEN = Path(__file__).with_name("screen")
SMALL_IMAGES = Path(__file__).with_name("small")

STRONG_DISAGREEMENT = 0.7
"""The gap between the two probabilities, such as 0.25 from the scores and 0.95 from the images."""

_SUREST = 1e-7  # Single precision can tell no more near 1.


@dataclass(frozen=True)
class Viewer:
    """Shows small image nets those candidates that have any hope of a vote. Even they take too long to see all.

    Both models are part of what the scores `seen` and `image_logit` mean, so new ones need new columns.
    """

    screen: Model
    """One small net on the other scores, whose yes means no more than that."""

    images: Model

    def add_opinions(self, scores: NDArray[Any], panels_of: Callable[[int], Images]) -> None:
        """Fill in those two columns of some rows of physical scores. `panels_of` gives a row's panels."""
        sound = np.flatnonzero(is_sound(scores).all(axis=1) & scores.any(axis=1))
        seen = sound[self.screen.vote(scores[sound]).votes > 0]
        if len(seen):
            scores[seen, SEEN] = 1
            scores[seen, IMAGE_LOGIT] = _log_odds(
                self.images.outputs(np.array(list(map(panels_of, seen.tolist()))))[:, 0]
            )


@cache
def shipped_viewer() -> Viewer:
    """It keeps to the CPU, whose integer sums give a candidate the same scores on every machine."""
    return Viewer(load_model(SCREEN), ImageCommittee.from_files(*read_model(SMALL_IMAGES)).for_job(0))


def disagreement(probability: ArrayLike, image_probability: ArrayLike) -> Flags:
    """Where the scores and the images contradict each other. A NaN contradicts nothing."""
    return np.abs(np.subtract(probability, image_probability)) >= STRONG_DISAGREEMENT


def _log_odds(probability: ArrayLike) -> Reals:
    bounded = np.asarray(probability, np.float64).clip(_SUREST, 1 - _SUREST)
    return np.log(bounded / (1 - bounded))
