"""The eight scores of Lyon et al. (2016): four moments of the profile, and four of a DM curve."""

import numpy as np

from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate
from psrvote.formats.phcx import Phcx
from psrvote.scores.classic.ingredients import ClassicFold, check_scores, chi_square_curve, moments
from psrvote.scores.score_set import Scores, ScoreSet


def _columns(curve: str) -> tuple[str, ...]:
    """A set's column names. Each names its DM curve apart, so that a table of one cannot pass for the other."""
    names = ("mean", "std", "skewness", "excess_kurtosis")
    return tuple(f"{subject}_{name}" for subject in ("profile", curve) for name in names)


def _fill_lyon8(candidate: Candidate, row: Scores) -> None:
    if isinstance(candidate.native, Phcx):
        plane = candidate.native.snr_plane("FoldPlane")
        if plane is None:
            raise BadCandidate("unsupported: lyon8 needs a PHCX file's S/N plane, and this one has none")
        row[:] = moments(candidate.profile) + moments(plane)
        return
    with np.errstate(all="ignore"):
        fold = ClassicFold.of(candidate)
        row[:] = moments(fold.profile) + moments(chi_square_curve(candidate, fold)[1])
    check_scores(row)


def _fill_htru2(candidate: Candidate, row: Scores) -> None:
    curve = candidate.native.snr_plane("SearchPlane") if isinstance(candidate.native, Phcx) else None
    if curve is None:
        raise BadCandidate("unsupported: htru2 needs the search's S/N block, which only HTRU2's PHCX files have")
    row[:] = moments(candidate.profile) + moments(curve)


LYON8 = ScoreSet("lyon8", 1, _columns("fold_dm"), _fill_lyon8)
HTRU2 = ScoreSet("htru2", 1, _columns("search_dm"), _fill_htru2)
