"""From a candidate to a row of numbers, by one of our score sets or one of an entry point in `psrvote.score_sets`."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice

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

_AT_ONCE = 64


def _fill_physical(candidate: Candidate, scores: Scores) -> None:
    examining.score_as_it_is(candidate, scores)
    _add_opinions(scores[None], [candidate])


PHYSICAL = ScoreSet(
    "physical", 1, physical.COLUMNS, _fill_physical, physical.facts_in, refined=True, first_size=physical.FIRST_SIZE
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
    if chosen is PHYSICAL:
        remaining = iter(candidates)
        batches = [_physical_scores(islice(remaining, _AT_ONCE), refine)]
        while len(batches[-1]) == _AT_ONCE:
            batches.append(_physical_scores(islice(remaining, _AT_ONCE), refine))
        return np.concatenate(batches)
    if refine and chosen.refined:
        candidates = map(examining.refine, candidates)
    return np.fromiter(map(chosen.row, candidates), np.dtype((np.float64, (len(chosen.columns),))))


def _physical_scores(few: Iterable[Candidate], refine: bool) -> Scores:
    scores, values = np.empty((_AT_ONCE, len(PHYSICAL.columns))), np.empty(_AT_ONCE, VALUES)
    folds: list[Candidate | examining.Straightened] = []
    for row, candidate in enumerate(few):
        if refine and not isinstance(candidate, Refined):
            folds.append(examining.examine(candidate, values, scores, row))
        else:
            folds.append(examining.score_as_it_is(candidate, scores[row]))
    _add_opinions(scores[: len(folds)], folds)
    return scores[: len(folds)]


def _add_opinions(scores: Scores, folds: Sequence[Candidate | examining.Straightened]) -> None:
    # The screen is a net on scores, and so needs this module.
    from psrvote.images.opinion import shipped_viewer
    from psrvote.images.panels import images_of

    shipped_viewer().add_opinions(scores, lambda row: images_of(folds[row].subints, folds[row].subbands))
