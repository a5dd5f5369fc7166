"""From a candidate to a row of numbers. Start at `registry.py`, which names the score sets."""

from psrvote.scores.physical import PHYSICAL
from psrvote.scores.registry import get_score_set, score, score_sets
from psrvote.scores.score_set import ScoreSet

__all__ = ["PHYSICAL", "ScoreSet", "get_score_set", "score", "score_sets"]
