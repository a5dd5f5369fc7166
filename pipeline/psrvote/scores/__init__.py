"""From a candidate to a row of numbers, by one of our score sets or one of an entry point in `psrvote.score_sets`."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from psrvote.candidate import Candidate
from psrvote.errors import UsageError
from psrvote.plugins import plugins
from psrvote.refining import Refined
from psrvote.refining.values import VALUES
from psrvote.scores import examining, physical
from psrvote.scores.classic.lyon import HTRU2, LYON8
from psrvote.scores.classic.thornton import THORNTON22
from psrvote.scores.score_set import Scores, ScoreSet

__all__ = ["PHYSICAL", "ScoreSet", "get_score_set", "score", "score_sets"]

PHYSICAL = ScoreSet(
    "physical",
    1,
    physical.COLUMNS,
    examining.score_as_it_is,
    facts=physical.facts_in,
    refined=True,
    first_size=physical.FIRST_SIZE,
)


@cache
def score_sets() -> dict[str, ScoreSet]:
    """Every score set, by name. A plug-in cannot replace one of ours, since stored models rely on them."""
    ours = {own.name: own for own in (PHYSICAL, LYON8, HTRU2, THORNTON22)}
    return ours | {plugin.name: plugin for plugin in plugins("psrvote.score_sets") if plugin.name not in ours}


def get_score_set(name: str) -> ScoreSet:
    try:
        return score_sets()[name]
    except KeyError:
        raise UsageError(f"there is no score set {name!r}; choose from {', '.join(score_sets())}") from None


def score(candidates: Iterable[Candidate], scores: str = PHYSICAL.name, refine: bool = True) -> Scores:
    """A row of scores for each candidate. Candidates are taken one at a time, so a generator streams.

    As in a run, the physical scores are of the refined candidate, unless `refine` is False.
    """
    chosen = get_score_set(scores)
    row_of = chosen.row
    if refine and chosen is PHYSICAL:
        row_of = _refined_and_scored
    elif refine and chosen.refined:
        candidates = map(examining.refine, candidates)
    return np.fromiter(map(row_of, candidates), np.dtype((np.float64, (len(chosen.columns),))))


def _refined_and_scored(candidate: Candidate) -> Scores:
    if isinstance(candidate, Refined):
        return PHYSICAL.row(candidate)
    scores = np.empty((1, len(PHYSICAL.columns)))
    examining.examine(candidate, np.empty(1, VALUES), scores, 0)
    return scores[0]
