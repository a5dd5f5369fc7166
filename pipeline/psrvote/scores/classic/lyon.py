"""The eight scores of Lyon et al. (2016): four moments of the profile, and four of a DM curve."""

import numpy as np

from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate
from psrvote.formats.phcx import Phcx
from psrvote.scores.classic.ingredients import Fold, check_scores, chi_square_curve, moments
from psrvote.scores.score_set import Scores, ScoreSet


def _columns(curve: str) -> tuple[str, ...]:
    """The two sets name their DM curves apart, so that a table of one cannot pass for the other."""
    return tuple(
        f"{of}_{moment}" for of in ("profile", curve) for moment in ("mean", "std", "skewness", "excess_kurtosis")
    )


def _fill_lyon8(candidate: Candidate, row: Scores) -> None:
    if isinstance(document := candidate.native, Phcx):
        if (plane := document.snr_plane("FoldPlane")) is None:
            raise BadCandidate("unsupported: lyon8 needs a PHCX file's S/N plane, and this one has none")
        row[:] = moments(candidate.profile) + moments(plane)
        return
    with np.errstate(all="ignore"):
        fold = Fold.of(candidate)
        row[:] = moments(fold.profile) + moments(chi_square_curve(candidate, fold)[1])
    check_scores(row)


def _fill_htru2(candidate: Candidate, row: Scores) -> None:
    document = candidate.native
    if not isinstance(document, Phcx) or (curve := document.snr_plane("SearchPlane")) is None:
        raise BadCandidate("unsupported: htru2 needs the search's S/N block, which only HTRU2's PHCX files have")
    row[:] = moments(candidate.profile) + moments(curve)


LYON8 = ScoreSet("lyon8", 1, _columns("fold_dm"), _fill_lyon8)
HTRU2 = ScoreSet("htru2", 1, _columns("search_dm"), _fill_htru2)
