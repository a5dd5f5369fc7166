"""What the second opinion is used for: the shortlist's order, and the list of disagreements."""

import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Flags, Reals

STRONG_DISAGREEMENT = 0.7
"""The gap between the two probabilities, such as 0.25 from the scores and 0.95 from the images."""

_SUREST = 1e-7  # Single precision can tell no more near 1.


def rank(probability: ArrayLike, image_probability: ArrayLike) -> Reals:
    """The mean of the two log-odds, or the scores' alone where the images' is NaN. Higher is better."""
    scores, images = _log_odds(probability), _log_odds(image_probability)
    return np.where(np.isnan(images), scores, (scores + images) / 2)


def disagreement(probability: ArrayLike, image_probability: ArrayLike) -> Flags:
    """Where the scores and the images contradict each other. A NaN contradicts nothing."""
    return np.abs(np.subtract(probability, image_probability)) >= STRONG_DISAGREEMENT


def _log_odds(probability: ArrayLike) -> Reals:
    bounded = np.asarray(probability, np.float64).clip(_SUREST, 1 - _SUREST)
    return np.log(bounded / (1 - bounded))
